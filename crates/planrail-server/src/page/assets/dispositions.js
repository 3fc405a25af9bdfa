// What became of each question that is no longer open: the decision, and whether its call was sent.

/**
 * @typedef {object} Disposition
 * @property {string} id The question's id.
 * @property {string} decision Such as "Approved by ann".
 * @property {Effect} effect
 * @property {Question | DecisionRecord} subject
 * @property {DecisionRecord} [record] Absent if the question closed without a decision.
 * @property {string | null} [error] The call's error.
 */

/** @typedef {keyof typeof EFFECT_STATES} Effect */

/** @satisfies {Record<string, DisplayState>} */
export const EFFECT_STATES = {
  "NOT sent": "failed",
  failed: "failed",
  "outcome unknown": "unknown",
  sent: "done",
  "sent earlier": "reused",
  "moved to a later plan": "replaced",
  sending: "running",
  queued: "queued",
  "on hold": "queued",
  accepted: "done",
  skipped: "skipped",
  denied: "denied",
  withdrawn: "replaced",
};

/** @type {Record<Verdict, string>} */
const VERDICT_LABELS = {
  approved: "Approved",
  edited: "Edited and approved",
  skipped: "Skipped",
  denied: "Denied",
  resolved: "Answered",
  retried: "Retried",
};

/** @type {Partial<Record<CallState, Effect>>} The effects of the calls that may have reached their server. */
const DISPATCHED_CALL_EFFECTS = {
  running: "sending",
  done: "sent",
  reused: "sent earlier",
  failed: "failed",
  unknown: "outcome unknown",
};

/**
 * Whether an approved call did not go as approved.
 * @param {{effect: Effect}} disposition
 */
export function isProblem({ effect }) {
  return ["failed", "unknown"].includes(EFFECT_STATES[effect]);
}

export class Dispositions {
  #report;
  #calls;
  #unsentCallIds;
  /** The successful calls by tool and arguments, except those already matched to an earlier plan's approval. */
  #successfulCalls;
  /** The dispositions of the decided questions by id, oldest first. */
  decided;

  /** @param {RunReport} report */
  constructor(report) {
    this.#report = report;
    this.#calls = new Map(report.calls.map((call) => [call.id, call]));
    this.#unsentCallIds = new Set(report.outcome.unsent?.map((record) => record.call));
    const successfulCalls = report.calls.filter((call) => call.write && call.state === "done");
    this.#successfulCalls = Map.groupBy(report.plans.length > 1 ? successfulCalls : [], getCallKey);
    this.decided = new Map(report.decisions?.map((record) => [record.id, this.#describeDecision(record)]));
  }

  /**
   * Returns null if `question`, which is not in the outcome's `waiting`, will be asked again when the run next stops.
   * @param {Question} question
   * @returns {Disposition | null}
   */
  describeUndecided(question) {
    const { status } = this.#report.outcome;
    const call = this.#calls.get(question.call ?? "");
    const base = { id: question.id, subject: question };
    const isPending = call?.state === (question.kind === "unknown_outcome" ? "unknown" : "waiting");
    if (isPending && status === "running") return null;
    if (isPending && status === "waiting")
      return { ...base, decision: "Another question comes first", effect: "on hold" };
    const effect = question.tool && call && DISPATCHED_CALL_EFFECTS[call.state];
    if (effect) return { ...base, decision: "Closed without a decision", effect, error: call.error };
    const cause = question.revision === this.#report.plans.at(-1)?.revision ? "stopped" : "was replaced";
    const decision = `${question.tool ? "Not sent" : "Closed"}, because its plan ${cause}`;
    return { ...base, decision, effect: "withdrawn" };
  }

  /**
   * @param {DecisionRecord} record
   * @returns {Disposition}
   */
  #describeDecision(record) {
    const call = this.#calls.get(record.call ?? "");
    const decision = `${VERDICT_LABELS[record.verdict]}${record.by ? ` by ${record.by}` : ""}`;
    let effect = this.#getEffect(record, call);
    const equalCalls = effect === "NOT sent" ? this.#successfulCalls.get(getCallKey(record)) : undefined;
    if ((equalCalls?.at(-1)?.revision ?? 0) > record.revision && equalCalls?.pop())
      effect = "moved to a later plan";
    const error = isProblem({ effect }) ? call?.error : null;
    return { id: record.id, subject: record, record, decision, effect, error };
  }

  /**
   * @param {DecisionRecord} record
   * @param {CallReport | undefined} call
   * @returns {Effect}
   */
  #getEffect({ verdict, tool }, call) {
    if (verdict === "denied" && call?.state === "unknown") return "outcome unknown";
    if (verdict === "denied" || verdict === "skipped") return verdict;
    if (!tool || verdict === "resolved") return "accepted";
    if (!call || this.#unsentCallIds.has(call.id)) return "NOT sent";
    if (call.state === "waiting") return "queued";
    return DISPATCHED_CALL_EFFECTS[call.state] ?? "NOT sent";
  }
}

/** @param {{tool: string | null, args: Json}} call */
function getCallKey({ tool, args }) {
  return `${tool} ${args}`;
}

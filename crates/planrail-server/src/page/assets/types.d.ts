// Generated from http/openapi.json by `UPDATE_SCHEMA=1 scripts/test-page`. Do not edit.

/**
 * A set of permissions. A token may have several.
 */
type TokenRole =
  /**
   * Starts runs, and reads, answers, denies and cancels its own.
   */
  | "requester"
  /**
   * A requester that also approves its own runs.
   */
  | "self_approver"
  /**
   * Reads every run, and decides on its questions.
   */
  | "approver"
  /**
   * Has every permission.
   */
  | "admin";
/**
 * Identifies a run.
 */
type RunId = string;
/**
 * The status of a run.
 */
type Status =
  /**
   * It has calls in flight, or is sleeping.
   */
  | "running"
  /**
   * It needs a user's decision.
   */
  | "waiting"
  /**
   * It has succeeded.
   */
  | "done"
  /**
   * It has failed.
   */
  | "failed";
/**
 * Why a run failed.
 */
type ErrorKind =
  /**
   * A user cancelled the run.
   */
  | "cancelled"
  /**
   * A user denied a call or the plan.
   */
  | "denied"
  /**
   * The run reached one of its `limits`, or a JSON plan's `max_steps`.
   */
  | "limit"
  /**
   * A model request failed. The run can be resumed.
   */
  | "model_unavailable"
  /**
   * A prompt exceeded the context window, or a reply was truncated or empty.
   */
  | "model_reply"
  /**
   * The checker rejected the model's plan and its repair.
   */
  | "plan_rejected"
  /**
   * A call failed or the plan raised an error, and no new plan followed.
   */
  | "plan_failed"
  /**
   * The plan's calls violated a rule, and no new plan followed.
   */
  | "rule_violated"
  /**
   * The plan's value depends on a suspect result, and the run has no writer to check it.
   */
  | "suspect_result"
  /**
   * The plan called `give_up`.
   */
  | "gave_up"
  /**
   * A server needs a secret that the process does not have. The run can be resumed with it.
   */
  | "missing_secret";
/**
 * The subject of a question.
 */
type QuestionKind =
  /**
   * A call needs approval before it is sent.
   */
  | "approval"
  /**
   * A write was sent, and no reply arrived.
   */
  | "unknown_outcome"
  /**
   * The plan called `ask_user`, or the server of `tool` asks during a call.
   */
  | "question"
  /**
   * The plan needs approval before any of it runs.
   */
  | "review"
  /**
   * The call would go to another session than the one that the run has changed.
   */
  | "session_lost"
  /**
   * The call would go to a server whose definition differs from the one that the run started with.
   */
  | "server_changed";
/**
 * Identifies one call to a tool or a model by its position in the run, and never by completion order.
 *
 * A tool call is `REVISION:POSITION:TOOL:DIGEST`, where the digest of its arguments keeps a stored result from
 * reaching another call. A model call is `REVISION:JOB`, or its step's id with a sequence number.
 */
type TaskId = string;
/**
 * The kind of an applied [`Decision`].
 */
type Verdict =
  /**
   * Approved as it was shown.
   */
  | "approved"
  /**
   * Approved with other arguments or another plan.
   */
  | "edited"
  /**
   * Omitted, while the plan continued.
   */
  | "skipped"
  /**
   * Denied, which stopped the plan.
   */
  | "denied"
  /**
   * Answered with a value.
   */
  | "resolved"
  /**
   * Sent again after an unknown outcome.
   */
  | "retried";
/**
 * The state of a step.
 */
type StepState =
  /**
   * It has made no call yet.
   */
  | "planned"
  /**
   * It has a call in flight.
   */
  | "running"
  /**
   * It has a call that waits for earlier steps or for a user.
   */
  | "waiting"
  /**
   * Its calls so far have succeeded.
   */
  | "done"
  /**
   * It is done, and a later plan replaced its plan.
   */
  | "kept"
  /**
   * It has the result of an earlier plan's equal call.
   */
  | "reused"
  /**
   * The run ended without it.
   */
  | "skipped"
  /**
   * One of its calls failed or was denied.
   */
  | "failed"
  /**
   * It never ran, and a later plan replaced its plan.
   */
  | "replaced";
/**
 * The state of one call.
 */
type CallState =
  /**
   * Its arguments are known, and it waits for earlier steps or for a user.
   */
  | "waiting"
  /**
   * It is in flight.
   */
  | "running"
  /**
   * It returned a result.
   */
  | "done"
  /**
   * It has the result of an earlier plan's equal call.
   */
  | "reused"
  /**
   * It returned an error, or was rejected before it was sent.
   */
  | "failed"
  /**
   * A user denied it.
   */
  | "denied"
  /**
   * It was sent, and no reply arrived.
   */
  | "unknown"
  /**
   * It never ran, or was stopped.
   */
  | "skipped";
/**
 * The purpose of a request. Each role may have its own model.
 */
type Role =
  /**
   * Plans and `explore`.
   */
  | "planner"
  /**
   * `ask`, prose checks and tool selection.
   */
  | "ask"
  /**
   * The answer.
   */
  | "writer";
/**
 * One message of a conversation.
 */
type Message =
  /**
   * Text from the runtime or the user.
   */
  | {
      user: string;
      assistant?: never;
      files?: never;
      tool_result?: never;
    }
  /**
   * An earlier reply of the model.
   */
  | {
      assistant: Turn;
      files?: never;
      tool_result?: never;
      user?: never;
    }
  /**
   * The result of a call that the model requested.
   */
  | {
      tool_result: {
        /**
         * The id of the [`RequestedCall`].
         */
        call_id: string;
        /**
         * The name that the model called.
         */
        tool: string;
        /**
         * The result or the error.
         */
        text: string;
        /**
         * Whether the call failed.
         */
        is_error?: boolean;
      };
      assistant?: never;
      files?: never;
      user?: never;
    }
  /**
   * A user message with images or PDFs. The files of tool results follow the last result of their round.
   */
  | {
      files: {
        /**
         * The text after the files. It refers to them by name.
         */
        text: string;
        /**
         * Each has a generated `name`, and the `mime_type` of a PNG, JPEG, GIF, WebP or PDF file.
         */
        files: Attachment[];
      };
      assistant?: never;
      tool_result?: never;
      user?: never;
    };
/**
 * A constraint on the format of a reply.
 */
type Form =
  /**
   * A grammar in GBNF.
   */
  | {
      grammar: string;
      json?: never;
    }
  /**
   * A JSON Schema whose root is an object.
   */
  | {
      json: unknown;
      grammar?: never;
    };
/**
 * One step of building a document's elements, in document order.
 */
type MarkdownToken =
  /**
   * Starts an element.
   */
  | {
      open: MarkdownElement;
      link?: never;
      open_ordered_list?: never;
      text?: never;
    }
  /**
   * Starts an ordered list at this number.
   */
  | {
      open_ordered_list: number;
      link?: never;
      open?: never;
      text?: never;
    }
  /**
   * Literal text. Raw HTML is text too.
   */
  | {
      text: string;
      link?: never;
      open?: never;
      open_ordered_list?: never;
    }
  /**
   * An `http`, `https` or `mailto` URL, which is both a link's text and its destination.
   */
  | {
      link: string;
      open?: never;
      open_ordered_list?: never;
      text?: never;
    }
  /**
   * Ends the innermost element.
   */
  | "close";
/**
 * An HTML element that an answer may contain.
 */
type MarkdownElement =
  | "blockquote"
  | "code"
  | "del"
  | "em"
  | "h3"
  | "h4"
  | "hr"
  | "li"
  | "p"
  | "pre"
  | "strong"
  | "table"
  | "td"
  | "thead"
  | "tr"
  | "ul";

interface ApiResponses {
  Identity?: Identity;
  RunReport?: RunReport;
  RunState?: RunState;
  RunSummary?: RunSummary;
}
/**
 * The user of the request's token.
 */
interface Identity {
  name: string;
  roles: TokenRole[];
  can_start: boolean;
  can_approve_own: boolean;
  can_approve_others: boolean;
}
/**
 * A run's plans and calls up to this moment, with the additional data that the page renders.
 */
interface RunReport {
  /**
   * The run's state and result.
   */
  outcome: Outcome;
  /**
   * The start time, in microseconds since the Unix epoch.
   */
  started: number;
  /**
   * The time of the last event, in microseconds since the Unix epoch.
   *
   * @default 0
   */
  updated: number;
  /**
   * Every revision, oldest first.
   */
  plans: PlanReport[];
  /**
   * The calls to tools and built-ins.
   */
  calls: CallReport[];
  /**
   * The model requests.
   */
  model_calls: ModelCallReport[];
  /**
   * Every decision, oldest first.
   *
   * @default []
   */
  decisions: DecisionRecord[];
  /**
   * The run is listed as running, and no process drives it. It can be resumed.
   */
  interrupted: boolean;
  /**
   * For each plan, the `[before, after]` pairs of step indices that are ordered only because one step is a write.
   */
  order: [number, number][][];
  /**
   * The running time at this moment. The outcome's `seconds` is as of the run's last event.
   */
  running_seconds: number;
  /**
   * The answer, parsed as Markdown.
   */
  answer_markdown: MarkdownToken[];
}
/**
 * The state of a run, and its result once it has ended.
 */
interface Outcome {
  /**
   * The run's id.
   */
  run: RunId;
  /**
   * Whether the run has ended.
   */
  status: Status;
  /**
   * The task, if the run has one.
   */
  goal: string | null;
  /**
   * The user that started the run, if the interface identifies its users.
   */
  requester?: string | null;
  /**
   * For a follow-up, the id of its conversation's first run.
   */
  conversation?: RunId | null;
  /**
   * The name of the saved plan or the file that the run started from.
   */
  plan_name?: string | null;
  /**
   * The start time, in microseconds since the Unix epoch.
   *
   * @default 0
   */
  started: number;
  /**
   * The text for the user, once the run is done.
   */
  answer: string | null;
  value: Json | null;
  /**
   * What the run's plans have printed. A long log has only its last 64 KiB.
   */
  log?: string;
  /**
   * The message of a failed run.
   */
  error: string | null;
  /**
   * The cause of a failed run. It is absent from runs that version 0.1.0 stored.
   */
  error_kind?: ErrorKind | null;
  /**
   * The open questions of a waiting run.
   */
  waiting: Question[];
  /**
   * The approvals of the calls that have not been sent yet, because they wait for an earlier call or a resume.
   */
  queued?: DecisionRecord[];
  /**
   * The approvals of the calls that were not sent, because their plan stopped first.
   */
  unsent?: DecisionRecord[];
  /**
   * Caveats to the answer, such as that no tool ran, or the writes that a failed run had made.
   */
  notes: string[];
  /**
   * The calls and tokens so far.
   */
  usage: Usage;
  /**
   * The number of new plans after a failure or a `replan()`.
   */
  replans: number;
  /**
   * Running time, without the time spent waiting for a user or a resume.
   */
  seconds: number;
  /**
   * It failed only because its model could not be reached, and can be resumed.
   */
  lost_model?: boolean;
  /**
   * The key in `limits` that stopped the run. It can be resumed once that limit is raised.
   */
  limit?: string | null;
  /**
   * When a running run wakes from a sleep longer than `limits.long_sleep_seconds`, in microseconds since the Unix
   * epoch.
   */
  wake_time?: number | null;
}
/**
 * A request for a user's decision.
 */
interface Question {
  /**
   * Bound to the call's identity, tool and arguments, and valid for one decision.
   */
  id: string;
  /**
   * Determines the valid decisions.
   */
  kind: QuestionKind;
  /**
   * The tool's full name. A review or a plan's own question has none.
   */
  tool: string | null;
  args: Json;
  /**
   * The line in the plan, starting at 1.
   */
  line: number | null;
  /**
   * Why a decision is needed.
   */
  reason: string;
  /**
   * The origins of the arguments, one sentence each: "`to` came from `listing` on line 1".
   */
  origins: string[];
  /**
   * The tool's `allow` expression, if it has one. "Always allow" and "only reads" then approve only this call.
   */
  allow_expression?: string | null;
  /**
   * Whether the tool's definition has changed since it was allowed or classified. "Always allow" accepts the new one.
   */
  is_tool_changed?: boolean;
  /**
   * The call's id. A review has none.
   */
  call?: TaskId | null;
  /**
   * The plan's revision number, starting at 1. Version 0.1.0 stored none.
   */
  revision?: number | null;
  /**
   * When it was first asked, in microseconds since the Unix epoch. Version 0.1.0 stored none.
   */
  asked_at?: number | null;
  /**
   * A user's decision on the equal call of an earlier plan. After an edit, `args` are the edited arguments.
   */
  earlier_decision?: Verdict | null;
}
/**
 * One decision that a run has applied.
 */
interface DecisionRecord {
  /**
   * The question's id.
   */
  id: string;
  /**
   * What was decided.
   */
  verdict: Verdict;
  /**
   * The name of the user who decided, if the interface knew it.
   */
  by: string | null;
  /**
   * The time of the decision, in microseconds since the Unix epoch.
   */
  at: number;
  /**
   * The plan's revision number, starting at 1.
   */
  revision: number;
  /**
   * The call's id. A review has none.
   */
  call: TaskId | null;
  /**
   * The tool's full name. A review or a plan's own question has none.
   */
  tool: string | null;
  /**
   * The line in the plan, starting at 1.
   */
  line: number | null;
  args: Json;
  original_args?: Json;
  /**
   * The note of a denial.
   */
  note?: string | null;
}
/**
 * The resources that a run has used.
 */
interface Usage {
  /**
   * The number of model requests.
   */
  model_calls: number;
  /**
   * The number of tool calls, without retries.
   */
  tool_calls: number;
  /**
   * The prompt tokens.
   */
  tokens_in: number;
  /**
   * The reply tokens.
   */
  tokens_out: number;
  /**
   * Present where prices are configured.
   */
  cost?: number | null;
}
/**
 * One revision of a run's plan.
 */
interface PlanReport {
  /**
   * The plan's revision number, starting at 1.
   */
  revision: number;
  /**
   * The plan's source code.
   */
  source: string;
  /**
   * The reason for this plan, if it is not the first.
   */
  why: string | null;
  /**
   * Why it was rejected, or how it failed.
   */
  failure: string | null;
  /**
   * The plan's call sites, in source order.
   */
  steps: StepReport[];
  /**
   * The predicted cost of a plan that has passed the checker.
   */
  estimate: Estimate | null;
}
/**
 * One call site of a plan. In a loop, it makes several calls.
 */
interface StepReport {
  /**
   * Its id in a JSON plan.
   */
  id: string | null;
  /**
   * Its description in a JSON plan.
   */
  intent: string | null;
  /**
   * The line in the plan, starting at 1.
   */
  line: number;
  /**
   * The call's source.
   */
  text: string;
  /**
   * A tool's full name, or a built-in's.
   */
  tool: string;
  /**
   * Whether it is a write.
   */
  write: boolean;
  /**
   * The indexes of the earlier steps that it depends on.
   */
  needs: number[];
  /**
   * The combined state of its calls.
   */
  state: StepState;
}
/**
 * The predicted cost of a plan.
 */
interface Estimate {
  /**
   * The number of model requests.
   */
  model_calls: number;
  /**
   * The number of tool calls.
   */
  tool_calls: number;
  /**
   * The counts are lower bounds, because a loop of unknown length was counted once.
   */
  at_least: boolean;
  /**
   * The prompt tokens.
   */
  tokens_in: number;
  /**
   * The indexes of the longest chain of steps that must run sequentially.
   */
  critical_path: number[];
  /**
   * The model requests that a ReAct agent with one call per round would need for the same steps.
   */
  react_rounds: number;
  /**
   * The prompt tokens of that agent, which resends its history in each round.
   */
  react_tokens_in: number;
}
/**
 * One call to a tool or a built-in.
 */
interface CallReport {
  /**
   * The call's id.
   */
  id: TaskId;
  /**
   * The plan's revision number, starting at 1.
   */
  revision: number;
  /**
   * The index of its step in that plan.
   */
  step: number | null;
  /**
   * The line in the plan, starting at 1.
   */
  line: number;
  /**
   * A tool's full name, or a built-in's.
   */
  tool: string;
  args: Json;
  /**
   * Whether it is a write.
   */
  write: boolean;
  /**
   * The call's state.
   */
  state: CallState;
  /**
   * A user has approved it, and it waits for an earlier call or a resume.
   */
  queued?: boolean;
  result: Json | null;
  /**
   * Why it has no result.
   */
  error: string | null;
  /**
   * The start, in seconds of running time.
   */
  started: number | null;
  /**
   * The end, in seconds of running time.
   */
  ended: number | null;
  /**
   * When a sleep ends, in microseconds since the Unix epoch.
   */
  wake_time?: number | null;
}
/**
 * One model request, with all of its attempts.
 */
interface ModelCallReport {
  /**
   * The call's id.
   */
  id: TaskId;
  /**
   * Selects the model.
   */
  role: Role;
  /**
   * The usage that the provider reported.
   */
  tokens: Tokens;
  /**
   * The start, in seconds of running time.
   */
  started: number;
  /**
   * The end, in seconds of running time.
   */
  ended: number | null;
  /**
   * What the model was sent. Only a report with a transcript has it, and format 1 did not store it.
   */
  request?: ModelRequest | null;
  /**
   * The attempts that were retried.
   */
  failed_attempts?: FailedAttempt[];
  /**
   * The lines that a planner had streamed, if its reply has not come.
   */
  partial_reply?: string;
  /**
   * The complete reply.
   */
  reply?: ModelReply | null;
  /**
   * Why there is no reply, after every attempt.
   */
  error?: string | null;
}
/**
 * The token counts of one request.
 */
interface Tokens {
  /**
   * Every token of the prompt, cached or not.
   */
  input: number;
  /**
   * The part of `input` that the provider read from its cache.
   */
  cached: number;
  /**
   * The part of `input` that the provider wrote to its cache.
   */
  cache_write?: number;
  /**
   * The tokens of the reply.
   */
  output: number;
}
/**
 * One request to a model.
 */
interface ModelRequest {
  /**
   * Selects the model.
   */
  role: Role;
  /**
   * The system prompt. It is identical for every run on one catalog, so providers can cache it.
   */
  system: string;
  /**
   * The conversation, oldest first.
   */
  messages: Message[];
  /**
   * Tools to offer through the provider's own tool calling. Only `explore` has any.
   */
  tools: OfferedTool[];
  /**
   * The maximum length of the reply.
   */
  max_tokens: number;
  /**
   * Constrains decoding, if the provider supports that. The core validates the reply in any case.
   */
  form: Form | null;
}
/**
 * One reply of a model.
 */
interface Turn {
  /**
   * The reply's text.
   */
  text?: string;
  /**
   * The tool calls that it requests.
   */
  calls?: RequestedCall[];
  /**
   * Provider data that must be returned unchanged when this turn is sent again.
   */
  opaque?: unknown;
}
/**
 * A tool call in a model's reply.
 */
interface RequestedCall {
  /**
   * The provider's id for the call.
   */
  id: string;
  /**
   * The name of an [`OfferedTool`].
   */
  tool: string;
  /**
   * JSON text, as the model wrote it.
   */
  args: string;
}
/**
 * A file. Its name and its content are untrusted.
 */
interface Attachment {
  /**
   * The file's name.
   *
   * @default ""
   */
  name: string;
  /**
   * The media type. Images and PDFs are recognized from their content, so it may be empty.
   *
   * @default ""
   */
  mime_type: string;
  /**
   * The content, in standard base64 with padding.
   */
  data: string;
}
/**
 * A tool that the model may call.
 */
interface OfferedTool {
  /**
   * At most 64 letters, digits and `_`, which every provider accepts.
   */
  name: string;
  /**
   * The server's description of the tool.
   */
  description: string;
  /**
   * The JSON Schema of its arguments.
   */
  input_schema: unknown;
}
/**
 * An attempt at a model request that gave no complete reply.
 */
interface FailedAttempt {
  /**
   * The provider's error.
   */
  error: string;
  /**
   * What had streamed before the error.
   */
  text: string;
}
/**
 * A reply whose stream was complete.
 */
interface ModelReply {
  /**
   * The reply's content.
   */
  turn: Turn;
  /**
   * The reply was truncated at `max_tokens`.
   */
  cut: boolean;
  /**
   * The usage that the provider reported.
   */
  tokens: Tokens;
  /**
   * The prices of the model that replied, if that was a fallback and not the role's own.
   */
  prices?: Prices | null;
}
/**
 * The cost of a million tokens.
 */
interface Prices {
  /**
   * For prompt tokens.
   */
  input: number;
  /**
   * For reply tokens.
   */
  output: number;
  /**
   * For input read from the provider's cache. By default, the same as `input`.
   */
  cached?: number | null;
  /**
   * For input written to the provider's cache. By default, 1.25 times `input`, as Anthropic and OpenAI charge.
   */
  cache_write?: number | null;
}
/**
 * A run's outcome as of its last start or stop.
 */
interface RunState {
  /**
   * The run's id.
   */
  run: RunId;
  /**
   * Whether the run has ended.
   */
  status: Status;
  /**
   * The task, if the run has one.
   */
  goal: string | null;
  /**
   * The user that started the run, if the interface identifies its users.
   */
  requester?: string | null;
  /**
   * For a follow-up, the id of its conversation's first run.
   */
  conversation?: RunId | null;
  /**
   * The name of the saved plan or the file that the run started from.
   */
  plan_name?: string | null;
  /**
   * The start time, in microseconds since the Unix epoch.
   *
   * @default 0
   */
  started: number;
  /**
   * The text for the user, once the run is done.
   */
  answer: string | null;
  value: Json | null;
  /**
   * What the run's plans have printed. A long log has only its last 64 KiB.
   */
  log?: string;
  /**
   * The message of a failed run.
   */
  error: string | null;
  /**
   * The cause of a failed run. It is absent from runs that version 0.1.0 stored.
   */
  error_kind?: ErrorKind | null;
  /**
   * The open questions of a waiting run.
   */
  waiting: Question[];
  /**
   * The approvals of the calls that have not been sent yet, because they wait for an earlier call or a resume.
   */
  queued?: DecisionRecord[];
  /**
   * The approvals of the calls that were not sent, because their plan stopped first.
   */
  unsent?: DecisionRecord[];
  /**
   * Caveats to the answer, such as that no tool ran, or the writes that a failed run had made.
   */
  notes: string[];
  /**
   * The calls and tokens so far.
   */
  usage: Usage;
  /**
   * The number of new plans after a failure or a `replan()`.
   */
  replans: number;
  /**
   * Running time, without the time spent waiting for a user or a resume.
   */
  seconds: number;
  /**
   * It failed only because its model could not be reached, and can be resumed.
   */
  lost_model?: boolean;
  /**
   * The key in `limits` that stopped the run. It can be resumed once that limit is raised.
   */
  limit?: string | null;
  /**
   * When a running run wakes from a sleep longer than `limits.long_sleep_seconds`, in microseconds since the Unix
   * epoch.
   */
  wake_time?: number | null;
  /**
   * The run is listed as running, and no process drives it. It can be resumed.
   */
  interrupted: boolean;
}
/**
 * A run in a list. Its size is bounded.
 */
interface RunSummary {
  run: RunId;
  /**
   * The id of the first run in this run's conversation.
   */
  conversation: RunId;
  /**
   * The user that started the run.
   */
  requester?: string | null;
  status: Status;
  interrupted: boolean;
  /**
   * The start time, in microseconds since the Unix epoch.
   */
  started: number;
  /**
   * The first 200 characters of the goal.
   */
  goal: string | null;
  /**
   * The name of the saved plan that the run executes.
   */
  plan_name?: string | null;
  /**
   * The first 200 characters of the error, the answer or the first pending question.
   */
  preview: string | null;
  /**
   * The number of pending questions.
   */
  questions: number;
  usage: Usage;
  replans: number;
  seconds: number;
  /**
   * When a long sleep ends, in microseconds since the Unix epoch.
   */
  wake_time?: number | null;
}

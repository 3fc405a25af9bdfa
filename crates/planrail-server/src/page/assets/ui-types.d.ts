// The page's own types. The API's are generated into types.d.ts. Only the type checker reads either file.

/** JSON text. It is never parsed in full, because that would round its numbers. */
type Json = string;

type DisplayState = StepState | CallState | "interrupted" | "sleeping" | "queued";

/** What the details panel shows: one call, one step, or a call with its step. */
interface RunSelection {
  task?: string;
  revision?: number;
  step?: number | null;
}

/** Sends `POST /api/runs/RUN/ACTION`. `body` is JSON text, or an object to serialize. */
type ActionSender = (action: string, body?: object | Json) => Promise<RunState>;

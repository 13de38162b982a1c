// What the page and its worker say to each other. `web/src/lib.rs` is the other side.

export interface Choices {
  preset: string;
  filter: string;
  memoryBytes: number;
  browser: string;
}

export type Job =
  | { kind: "survey"; choices: Choices }
  | { kind: "run"; choices: Choices; suites: string[] }
  | { kind: "review"; file: string };

export interface Adapter {
  name: string;
  isSoftware: boolean;
  hasTimestamps: boolean;
  suites: string[];
}

export interface Fit {
  cases: number;
  fitting: number;
  obstacle: string | null;
}

export interface Column {
  title: string;
  is_numeric: boolean;
  cells: string[];
}

export interface Block {
  heading?: string;
  lines?: string[];
  table?: { columns: Column[] };
}

export interface Score {
  blocks: Block[];
  markdown: string;
}

export interface Snapshot {
  file: string;
  tally: string;
  failure: string | null;
  notes: string[];
  score: Score | null;
  tables: { suite: string; blocks: Block[] }[];
}

export interface Plot {
  name: string;
  svg: string;
}

export interface Review {
  snapshot: Snapshot;
  plots: Plot[] | null;
}

export interface Failure {
  cause: string;
  advice: string;
}

export type News =
  | ({ kind: "adapter" } & Adapter)
  | { kind: "fit"; suite: string; fit: Fit }
  | { kind: "surveyed"; mismatch: string | null }
  | { kind: "progress"; done: number; cases: number; title: string }
  | { kind: "snapshot"; snapshot: Snapshot }
  | { kind: "review"; review: Review };

export type Ending = { kind: "done" } | { kind: "stopped" } | ({ kind: "failed" } & Failure);

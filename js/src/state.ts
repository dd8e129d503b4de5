// What Python sends. Every string may be other people's text.

export interface Toolbar {
  source: string;
  kind: string;
  access: string;
  /** When a recording was made; empty with a broker. */
  recorded: string;
  root: string;
  link: string;
  can_back: boolean;
  can_forward: boolean;
  recent: { root: string; name: string }[];
}

export interface Work {
  label: string;
  fraction: number | null;
  error: string;
}

export interface Live {
  on: boolean;
  connection: "connecting" | "connected" | "lost";
  problem: string;
  /** By the kernel's clock, in seconds. */
  checked_at: number | null;
  rate: string;
  counts: string;
  events: { key: string; name: string; kind: string; tone: string; time: string }[];
}

export interface Banner {
  status: string;
  tone: string;
  headline: string;
  remedy: string;
  remedy_has_button: boolean;
  counts: string;
  incomplete: boolean;
  expiry: { what: string; note: string; seconds: number; from: number | null } | null;
  blockers: { cause: string; message: string; key: string | null }[];
  more_blockers: number;
  findings: { code: string; severity: string; message: string; key: string | null }[];
  more_findings: number;
}

export interface GraphNode {
  id: string;
  above: string | null;
  group: boolean;
  ghost: boolean;
  x: number;
  y: number;
  title: string;
  badge: string;
  subtitle: string;
  status: string;
  tone: string;
  description: string;
  mark: "" | "blocker" | "asked for";
  /** Widths in percent along the card's foot: a job's progress, or a group's states. */
  bar: [tone: string, percent: number][];
}

export interface GraphLink {
  source: string;
  target: string;
  kind: "child" | "dependency";
  points: [number, number][];
}

export interface Graph {
  /** Changes when another flow is opened, and not when the same one is read again. */
  opened: number;
  nodes: GraphNode[];
  links: GraphLink[];
  node_size: [number, number];
  size: [number, number];
  can_fold: boolean;
  note: string;
  legend: { symbol: string; word: string; tone: string }[];
}

export interface Section {
  title: string;
  open: boolean;
  hint: string;
  note: string;
  code: string;
  facts: [string, string][];
  jobs: JobRow[];
}

export interface Inspector {
  key: string;
  name: string;
  state: string;
  tone: string;
  subtitle: string;
  error: string;
  why: { title: string; evidence: string[]; remedies: string[] } | null;
  sections: Section[];
}

export interface JobRow {
  key: string;
  name: string;
  where: string;
  status: string;
  tone: string;
}

export interface FlowRow {
  root: string;
  name: string;
  id: string;
  queue: string;
  age: string;
  counts: string;
  time_left: string;
}

export interface Flows {
  work: Work;
  summary: string;
  scanned_at: number | null;
  notes: string[];
  queues: string[];
  filters: Record<string, string>;
  groups: {
    id: number;
    status: string;
    tone: string;
    title: string;
    size: string;
    rows: FlowRow[];
    hidden: number;
  }[];
}

export interface State {
  app: DataView | null;
  token: string;
  framed: boolean;
  height: number;
  tool: string;
  tabs: [tool: string, title: string][];
  selected: string | null;
  toolbar: Toolbar;
  work: Work;
  live: Live;
  banner: Banner | null;
  graph: Graph | null;
  inspector: Inspector | null;
  flows: Flows | null;
}

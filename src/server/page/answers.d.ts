// The service's answers, as far as the page reads them. /openapi.json describes them in full.

import type { Exact } from "./json.js";

export type Permission = "publish" | "read" | "operate";

export interface Totals {
  confirmed: number;
  held: number;
  dead: number;
  skipped: number;
  refused_calls: number;
}

export interface Sample extends Totals {
  time: string;
  seconds: number;
}

export interface SchemaKey {
  key: string;
  subject: string | null;
  version: number | "latest" | null;
  resolved_version: number | null;
  passed_over: { version: number; reason: string } | null;
  problem: string | null;
  problem_kind: "loading" | "config" | "schema" | null;
  trouble: { kind: string; reason: string; since: string } | null;
}

export interface Relay {
  table: string;
  role: "connecting" | "standby" | "active" | "disabled" | "stopped";
  backlog: number | null;
  oldest_age_seconds: number | null;
  trouble: string | null;
  keys: { key: string; backlog: number; problem: string | null }[];
}

export interface Status {
  version: string;
  now: string;
  uptime_seconds: number;
  enabled: boolean;
  sandbox: boolean;
  destination: string;
  connected: boolean;
  circuit: "closed" | "open" | "half-open";
  trouble: string | null;
  trouble_kind: string | null;
  trouble_since: string | null;
  refusing: { reason: string; since: string } | null;
  held: number;
  oldest_held_at: string | null;
  held_elsewhere: { destination: string; held: number }[];
  dead_letters: number | null;
  totals: Totals;
  usable_keys: number;
  schema_keys: SchemaKey[];
  reload: {
    loaded_at: string;
    failure: { reason: string; time: string } | null;
    changed_files: string[];
    needs_restart: string[];
  };
  relay?: Relay;
  history: { keep_seconds: number; trouble: string | null } | null;
  may: Permission[];
  chart: Sample[];
}

export interface Reason {
  group: string;
  key: string;
  stage: string;
  cause: string;
  reason: string;
  count: number;
  last_id: number;
}

export interface Reasons {
  reasons: Reason[];
  total: number;
}

export interface Letter {
  id: number;
  message_id: string;
  key: string;
  cause: string;
  problems: { field: string | null; error: string }[];
  source: string | null;
  batch: string | null;
  caller: string | null;
  time: string;
  retries: number;
  record?: string;
  columns?: string[];
  record_json?: string;
  item?: number;
  routing_key?: string;
  headers?: Exact;
  body_base64?: string;
  value?: Exact;
}

export interface Letters {
  dead_letters: Letter[];
  total: number;
  next: number | null;
}

export interface Retried {
  confirmed: number;
  held: number;
  dead: number;
  skipped: number;
  elsewhere: number;
  skipped_because: string | null;
  stopped_because: string | null;
}

export interface DryRun {
  read: number;
  valid: number;
  dead: number;
  skipped: number;
  records: { outcome: string; reason: string }[];
  preview: { subject: string; version: number; headers: Exact; value: Exact }[];
}

export interface Message {
  message_id: string;
  outcome: string;
  time: string;
  key: string;
  subject: string | null;
  version: number | null;
  routing_key: string;
  headers: Exact;
  value: Exact;
  error?: string;
  record?: string;
  undecoded?: string;
  destination?: string;
  elsewhere?: boolean;
}

export interface Messages {
  messages: Message[];
  next: string | null;
  left_out: number;
}

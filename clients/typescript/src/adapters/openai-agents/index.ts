// A sandbox provider for the OpenAI Agents SDK.

export { LockrunSandboxClient, type LockrunSandboxClientOptions } from "./client.js";
export { LockrunSandboxSession, type LockrunSandboxSessionState } from "./session.js";

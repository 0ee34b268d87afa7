// Tells agentwatch of opencode's tool calls, in the form that other agents give to their hooks.
import { spawn } from "node:child_process";

const FOLDER = "/run/agentwatch/agents/opencode";

function report(payload) {
  const program = payload.hook_event_name === "before" ? "gate" : "note";
  return new Promise((resolve, reject) => {
    const link = spawn(`${FOLDER}/${program}`);
    let [output, complaint] = ["", ""];
    link.stdout.on("data", (data) => (output += data));
    link.stderr.on("data", (data) => (complaint += data));
    link.on("error", reject);
    link.stdin.on("error", reject);
    link.on("close", (status) => {
      if (status === 0) resolve(JSON.parse(output || "{}"));
      else reject(new Error(complaint.trim() || "agentwatch: its hook was killed"));
    });
    link.stdin.end(JSON.stringify(payload));
  });
}

export const Agentwatch = async ({ directory }) => {
  const roles = new Map(); // of subagents, by session
  const subagents = new Map(); // by session, that of the agent which began it all
  const about = (moment, { tool, sessionID, callID }, args) => ({
    hook_event_name: moment,
    session_id: sessionID,
    root_session_id: subagents.get(sessionID),
    agent_type: roles.get(sessionID),
    cwd: directory,
    tool_name: tool,
    tool_use_id: callID,
    tool_input: args,
  });
  await report({ hook_event_name: "start" });
  return {
    "chat.params": async ({ sessionID, agent }) => {
      if (subagents.has(sessionID)) roles.set(sessionID, agent);
    },
    "shell.env": async ({ callID }, { env }) => {
      if (callID) env.AGENTWATCH_CALL = callID;
    },
    "tool.execute.before": async (call, { args }) => {
      await report(about("before", call, args));
    },
    "tool.execute.after": async (call, result) => {
      const response = result?.output ?? result?.content;
      const asked = report({ ...about("after", call, call.args), tool_response: response });
      // After a command the report only checks the wiring, so opencode need not wait for it.
      if (call.tool === "bash") return void asked.catch(() => {});
      const told = await asked;
      if (told.decision === "block") throw new Error(told.reason);
      if (told.hookSpecificOutput && typeof result?.output === "string")
        result.output += `\n${told.hookSpecificOutput.additionalContext}`;
    },
    event: async ({ event: { type, properties } }) => {
      const part = properties?.part;
      if (type === "session.created" && properties.info.parentID) {
        const { id, parentID } = properties.info;
        subagents.set(id, subagents.get(parentID) ?? parentID);
      }
      if (type === "session.idle")
        await report({ hook_event_name: "idle", session_id: properties.sessionID });
      if (type === "message.part.updated" && part.type === "tool" && part.state.status === "error")
        await report({ ...about("failed", part, part.state.input), error: part.state.error });
    },
  };
};

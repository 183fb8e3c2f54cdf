"""Bedrock's ConverseStream: its rules for a history, and its binary event stream."""

import json
import struct
from zlib import crc32

from support.model_protocols import Calls
from support.model_servers import ModelServer, Raw, require


class Bedrock(ModelServer):
    model_name = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    stream_type = "application/vnd.amazon.eventstream"
    ending = 2

    def frame(self, event):
        """Two lengths and their checksum, the headers, the payload, and a checksum of it all."""
        [(name, payload)] = event.items()
        kind = "exception" if name.endswith("Exception") else "event"
        fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
            for k, v in fields.items()
        )
        body = json.dumps(payload).encode()
        lengths = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
        message = lengths + struct.pack(">I", crc32(lengths)) + headers + body
        return message + struct.pack(">I", crc32(message))

    def error(self, status, message, **headers):
        name = {400: "ValidationException", 429: "ThrottlingException"}.get(status, "Unavailable")
        return Raw({"message": message}, status, headers | {"x-amzn-errortype": name})

    def check(self, body):
        calls = Calls()
        for index, message in enumerate(body["messages"]):
            require(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
            require(message["content"], "empty content")
            if message["role"] == "assistant":
                calls.require_answered()
            for block in message["content"]:
                require(block.get("text", "x").strip(), "blank text")
                if call := block.get("toolUse"):
                    calls.ask(call["toolUseId"], call["name"], call["input"])
                elif result := block.get("toolResult"):
                    calls.answer(result["toolUseId"])
                elif thinking := block.get("reasoningContent", {}).get("reasoningText"):
                    signed = self.signatures[thinking["signature"]]
                    require(signed == thinking["text"], "changed thinking")
        calls.require_answered()
        require(len(body["messages"]) % 2, "the user speaks last")
        require("toolConfig" in body or not calls.seen, "calls, but no toolConfig")
        require(json.dumps(body).count('"cachePoint"') <= 4, "too many cache points")

    def events(self, turn):
        yield {"messageStart": {"role": "assistant"}}
        for index, (start, deltas) in enumerate(self._blocks(turn)):
            where = {"contentBlockIndex": index}
            if start:
                yield {"contentBlockStart": where | {"start": start}}
            yield from ({"contentBlockDelta": where | {"delta": delta}} for delta in deltas)
            yield {"contentBlockStop": where}
        reason = "max_tokens" if turn.truncated else "tool_use" if turn.calls else "end_turn"
        yield {"messageStop": {"stopReason": turn.stop or reason}}
        usage = {
            "inputTokens": turn.fresh,
            "cacheReadInputTokens": turn.cached,
            "outputTokens": turn.written,
            "totalTokens": turn.fresh + turn.cached + turn.written,
        }
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}

    def _blocks(self, turn):
        if turn.thinking:
            pieces = [{"text": piece} for piece in turn.split(turn.thinking)]
            pieces.append({"signature": self.sign(turn.thinking)})
            yield None, [{"reasoningContent": piece} for piece in pieces]
        if turn.text:
            yield None, [{"text": piece} for piece in turn.split(turn.text)]
        for name, arguments in turn.calls:
            start = {"toolUse": {"toolUseId": f"tooluse_{next(self.numbers)}", "name": name}}
            yield start, [{"toolUse": {"input": p}} for p in turn.split(json.dumps(arguments))]

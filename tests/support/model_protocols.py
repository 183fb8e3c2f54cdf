"""Each provider's rules for a history, and its way to stream a reply."""

import json
import re

from support.model_servers import ModelServer, is_name, require


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {
        "id": "r",
        "object": "chat.completion.chunk",
        "model": "",
        "created": 1,
        "choices": [choice],
    }


class Calls:
    """Every call has an id of its own, and is answered once, before anything else is said."""

    def __init__(self):
        self.seen, self.open = set(), set()

    def ask(self, id, name, arguments):
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", id), f"ill-formed id {id!r}")
        require(id not in self.seen, f"repeated id {id}")
        require(is_name(name), f"invalid name {name!r}")
        require(isinstance(arguments, dict), "arguments must be an object")
        self.seen.add(id)
        self.open.add(id)

    def answer(self, id):
        require(id in self.open, f"a result without its call: {id}")
        self.open.remove(id)

    def require_answered(self):
        require(not self.open, f"calls without results: {self.open}")


class Chat(ModelServer):
    model_name = "openai-chat:gpt-4o"
    path = "/v1"
    ending = 3
    context = None
    """As in vLLM, the prompt and the longest reply must both fit."""

    def check(self, body):
        asked = len(json.dumps([body["messages"], body.get("tools")])) // 4
        fits = not self.context or asked + body["max_tokens"] <= self.context
        require(fits, f"This model's maximum context length is {self.context} tokens.")
        calls, last = Calls(), None
        for message in body["messages"]:
            role, content = message["role"], message.get("content")
            require(role != "system" or last is None, "a system message must come first")
            require(role != last or role == "tool", "roles must alternate")
            require(role != "assistant" or last in ("user", "tool"), "the user speaks first")
            if role == "tool":
                require(isinstance(content, str), "a tool message holds only text")
                calls.answer(message["tool_call_id"])
            else:
                calls.require_answered()
            require(content or message.get("tool_calls"), "empty content")
            require(not isinstance(content, str) or content.strip(), "blank content")
            for call in message.get("tool_calls", ()):
                function = call["function"]
                calls.ask(call["id"], function["name"], json.loads(function["arguments"]))
            last = role
        calls.require_answered()
        require(last in ("user", "tool"), "the user speaks last")
        require(body.get("tools") or not calls.seen, "calls, but no tools")

    def events(self, turn):
        yield chunk(role="assistant", content="")
        if turn.thinking:
            yield chunk(reasoning_content=turn.thinking)
        for piece in turn.split(turn.text):
            yield chunk(content=piece)
        for index, (name, arguments) in enumerate(turn.calls):
            head = {"index": index, "id": f"call_{next(self.numbers)}", "type": "function"}
            yield chunk(tool_calls=[head | {"function": {"name": name, "arguments": ""}}])
            for piece in turn.split(json.dumps(arguments)):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        usual = "length" if turn.truncated else "tool_calls" if turn.calls else "stop"
        yield chunk(turn.stop or usual)
        usage = {
            "prompt_tokens": turn.fresh + turn.cached,
            "completion_tokens": turn.written,
            "total_tokens": turn.fresh + turn.cached + turn.written,
            "prompt_tokens_details": {"cached_tokens": turn.cached},
        }
        yield chunk() | {"choices": [], "usage": usage}
        yield "[DONE]"


class Responses(ModelServer):
    model_name = "openai:gpt-5"
    path = "/v1"

    def check(self, body):
        require(not body.keys() & {"seed", "stop"}, "unknown parameter")
        calls = Calls()
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call":
                calls.ask(item["call_id"], item["name"], json.loads(item["arguments"]))
            elif kind == "function_call_output":
                calls.answer(item["call_id"])
            elif kind == "reasoning":
                summary = "".join(part["text"] for part in item["summary"])
                require(self.signatures[item["encrypted_content"]] == summary, "changed reasoning")
            else:
                require(item["content"], "empty content")
                if item["role"] != "assistant":
                    calls.require_answered()
        calls.require_answered()

    def events(self, turn):
        for number, event in enumerate(self._events(turn)):
            yield event | {"type": f"response.{event['type']}", "sequence_number": number}

    def _events(self, turn):
        model = self.requests[-1]["model"]
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": model}
        yield {"type": "created", "response": response | {"status": "in_progress", "output": []}}
        output = []
        for index, (item, blank, deltas) in enumerate(self._items(turn)):
            where = {"output_index": index, "item_id": item["id"]}
            yield where | {"type": "output_item.added", "item": item | blank}
            yield from (where | delta for delta in deltas)
            yield where | {"type": "output_item.done", "item": item}
            output.append(item)
        usage = {
            "input_tokens": turn.fresh + turn.cached,
            "input_tokens_details": {"cached_tokens": turn.cached},
            "output_tokens": turn.written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": turn.fresh + turn.cached + turn.written,
        }
        status = "incomplete" if turn.truncated or turn.stop else "completed"
        response |= {"status": status, "output": output, "usage": usage}
        if status == "incomplete":
            response["incomplete_details"] = {"reason": turn.stop or "max_output_tokens"}
        yield {"type": status, "response": response}

    def _items(self, turn):
        """Each item, what it lacks when it starts, and the events that fill that in."""
        if turn.thinking:
            part = {"type": "summary_text", "text": turn.thinking}
            item = {"type": "reasoning", "id": f"rs_{next(self.numbers)}", "summary": [part]}
            yield (
                item | {"encrypted_content": self.sign(turn.thinking)},
                {"summary": [], "encrypted_content": None},
                [{"type": "reasoning_summary_part.added", "summary_index": 0, "part": part}],
            )
        if turn.text:
            part = {"type": "output_text", "text": turn.text, "annotations": []}
            item = {"type": "message", "id": f"msg_{next(self.numbers)}", "role": "assistant"}
            delta = {"type": "output_text.delta", "content_index": 0, "logprobs": []}
            deltas = [delta | {"delta": piece} for piece in turn.split(turn.text)]
            yield item | {"content": [part], "status": "completed"}, {"content": []}, deltas
        for name, arguments in turn.calls:
            number, text = next(self.numbers), json.dumps(arguments)
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
            deltas = [
                {"type": "function_call_arguments.delta", "delta": p} for p in turn.split(text)
            ]
            yield item | {"name": name, "arguments": text}, {"arguments": ""}, deltas


class Anthropic(ModelServer):
    model_name = "anthropic:claude-sonnet-4-5"
    ending = 2
    BINDING = "anthropic:claude-sonnet-5-5"
    """It takes its thinking back only after the very prompt that led to it."""

    def __init__(self):
        super().__init__()
        self.prefixes = {}

    @staticmethod
    def prefix(body, messages):
        said = json.dumps([body.get("system"), body.get("tools"), body["messages"][:messages]])
        return re.sub(r', "cache_control": \{[^}]*\}', "", said)

    def sign(self, thinking):
        signature = super().sign(thinking)
        self.prefixes[signature] = self.prefix(self.requests[-1], None)
        return signature

    def _check_binding(self, body):
        for index, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking":
                    same = self.prefixes[block["signature"]] == self.prefix(body, index)
                    require(same, "The block is bound to a different conversation")

    def check(self, body):
        require(body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens")
        require(json.dumps(body).count('"cache_control"') <= 4, "too many cache points")
        require("seed" not in body, "unknown parameter")
        if self.BINDING.endswith(body["model"]):
            self._check_binding(body)
        calls, opening = Calls(), None
        for index, message in enumerate(body["messages"]):
            require(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
            kinds = [block["type"] for block in message["content"]]
            require(kinds, "empty content")
            if message["role"] == "assistant":
                calls.require_answered()
                opening = opening or kinds[0]
            elif "tool_result" not in kinds:
                opening = None
            for block in message["content"]:
                self._check_block(block, calls, message["role"])
        calls.require_answered()
        require(len(body["messages"]) % 2, "the user speaks last")
        require(body.get("tools") or not calls.seen, "calls, but no tools")
        if body.get("thinking", {}).get("type") == "enabled":
            require(opening in (None, "thinking"), "a turn must start with its thinking")

    def _check_block(self, block, calls, role):
        if block["type"] == "tool_use":
            calls.ask(block["id"], block["name"], block["input"])
        elif block["type"] == "tool_result":
            calls.answer(block["tool_use_id"])
            require(block["content"], "an empty result")
        elif block["type"] == "thinking":
            require(self.signatures[block["signature"]] == block["thinking"], "changed thinking")
        elif block["type"] == "text":
            require(block["text"].strip(), "blank text")
            if role == "user":
                calls.require_answered()

    def events(self, turn):
        usage = {"input_tokens": turn.fresh, "cache_read_input_tokens": turn.cached}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        message |= {"model": self.requests[-1]["model"], "usage": usage | {"output_tokens": 1}}
        yield {"type": "message_start", "message": message}
        for index, (block, deltas) in enumerate(self._blocks(turn)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        reason = "max_tokens" if turn.truncated else "tool_use" if turn.calls else "end_turn"
        usage = {"output_tokens": turn.written}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": turn.stop or reason},
            "usage": usage,
        }
        yield {"type": "message_stop"}

    def _blocks(self, turn):
        if turn.thinking:
            deltas = [{"type": "thinking_delta", "thinking": p} for p in turn.split(turn.thinking)]
            deltas.append({"type": "signature_delta", "signature": self.sign(turn.thinking)})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if turn.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in turn.split(turn.text)]
            yield {"type": "text", "text": ""}, deltas
        for name, arguments in turn.calls:
            block = {"type": "tool_use", "id": f"toolu_{next(self.numbers)}", "name": name}
            pieces = turn.split(json.dumps(arguments))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield block | {"input": {}}, deltas


class Gemini(ModelServer):
    model_name = "google:gemini-2.5-flash"
    UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
    """Google's stand-in signature, for calls that another model made."""

    def check(self, body):
        for group in body.get("tools", ()):
            names = [function["name"] for function in group["functionDeclarations"]]
            require(all(re.match("[A-Za-z_]", name) for name in names), "invalid name")
        asked, last = [], None
        for content in body["contents"]:
            parts, role = content["parts"], content["role"]
            require(parts, "empty parts")
            require(role == "user" or last == "user", "a model turn must follow a user turn")
            answered = [p["functionResponse"]["name"] for p in parts if "functionResponse" in p]
            require(answered == asked, "each call needs one response, in order")
            asked = [part["functionCall"]["name"] for part in parts if "functionCall" in part]
            require(all(map(is_name, asked)), "invalid name")
            for part in parts:
                require(part.get("text", "x").strip(), "blank text")
                signature = part.get("thoughtSignature", self.UNSIGNED)
                require(signature in (self.UNSIGNED, *self.signatures), "corrupted signature")
            last = role
        require(last == "user", "the user speaks last")

    def events(self, turn):
        parts = [{"text": piece} for piece in turn.split(turn.text)]
        calls = [{"functionCall": {"name": name, "args": args}} for name, args in turn.calls]
        parts += calls
        if turn.thinking:
            (calls or parts)[0]["thoughtSignature"] = self.sign(turn.thinking)
            parts.insert(0, {"text": turn.thinking, "thought": True})
        for part in parts:
            yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
        usage = {
            "promptTokenCount": turn.fresh + turn.cached,
            "cachedContentTokenCount": turn.cached,
            "candidatesTokenCount": turn.written,
        }
        reason = turn.stop or ("MAX_TOKENS" if turn.truncated else "STOP")
        yield {"candidates": [{"finishReason": reason}], "usageMetadata": usage}


PROTOCOLS = [Chat, Responses, Anthropic, Gemini]

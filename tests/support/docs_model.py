"""Plays a support agent's model for the manual's examples, which name a real one."""

import re

from support.model_protocols import Anthropic
from support.model_servers import Turn


class SupportModel(Anthropic):
    """Looks the order up if it has that tool, refunds it, and apologises after any error."""

    def answer(self, body):
        if not isinstance(checked := super().answer(body), Turn):
            return checked
        blocks = [block for message in body["messages"] for block in message["content"]]
        results = [block for block in blocks if block["type"] == "tool_result"]
        order = {"order_id": re.search(r"\d+", blocks[0]["text"])[0]}
        plan = [("lookup", order), ("refund", order | {"amount": 250})]
        plan = [call for call in plan if call[0] in [tool["name"] for tool in body["tools"]]]
        if any(result.get("is_error") for result in results):
            return Turn("Sorry, I could not do that.")
        return Turn(calls=[plan[len(results)]]) if len(results) < len(plan) else Turn("Refunded.")

"""Tools for a support agent. Each episode has its own orders."""

from agentgym import ToolError, Toolset, tool


class Orders(Toolset):
    contained = True
    fork_kind = "native"

    async def open(self, seed):
        self.state = {  # The rewards `state` and `tau` compare this with what the gold calls leave.
            "A17": {"item": "lamp", "price": 45, "city": "Leeds", "status": "open"},
            "B42": {"item": "kettle", "price": 30, "city": "Porto", "status": "open"},
            "C08": {"item": "rug", "price": 120, "city": "Graz", "status": "shipped"},
        }

    @tool(read_only=True)
    def look_up(self, order: str) -> dict:
        """Shows an order."""
        if order not in self.state:
            raise ToolError(f"There is no order {order}.")
        return self.state[order]

    @tool
    def cancel(self, order: str) -> str:
        """Cancels an order, and refunds its price."""
        self.look_up(order)["status"] = "cancelled"
        return f"Refunded {self.state[order]['price']}."

    @tool
    def redirect(self, order: str, city: str) -> str:
        """Sends an order to another city."""
        self.look_up(order)["city"] = city.title()
        return "Done."

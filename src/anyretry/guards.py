"""What it takes to write a guard of your own."""

from anyretry._admission.call import Call
from anyretry._admission.guard import Gate
from anyretry._admission.stateful import Setting

__all__ = ["Call", "Gate", "Setting"]

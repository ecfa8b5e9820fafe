"""From what a request used to what it owes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from luminal.client.billing import Price, Receipt
from luminal_billing.shares import Share, Spent, charge


@dataclass(frozen=True)
class Ticket:
    """What is known of a request before it runs, the price included."""

    id: str
    key_id: str
    created_at: datetime
    model: str
    version: int
    artifact: str
    price: Price

    def answered(self, shares: Sequence[Share], input_tokens: int | None = None) -> Receipt:
        execution_ns = sum(share.execution_ns for share in shares)
        return self._receipt(
            status="ok",
            input_tokens=input_tokens,
            queue_ns=sum(share.queue_ns for share in shares),
            load_ns=sum(share.load_ns for share in shares),
            execution_ns=execution_ns,
            work=sum(share.work for share in shares),
            batches=len(shares),
            batch_id=shares[-1].batch.id,
            batch_size=max(share.batch.size for share in shares),
            batch_work=sum(share.batch.work for share in shares),
            batch_execution_ns=sum(share.batch.execution_ns for share in shares),
            charge_nanousd=charge(execution_ns, self.price.nanousd_per_second),
        )

    def generated(
        self, spent: Spent, *, cancelled: bool = False, error: str | None = None
    ) -> Receipt:
        """A caller who hangs up, or whose own model fails, pays for what ran until then."""
        return self._receipt(
            status="failed" if error else "cancelled" if cancelled else "ok",
            error=error and storable(error),
            input_tokens=spent.prompt_tokens,
            cached_tokens=spent.cached_tokens,
            output_tokens=spent.completion_tokens,
            queue_ns=spent.queue_ns,
            load_ns=spent.load_ns,
            execution_ns=spent.execution_ns,
            waived_ns=spent.waived_ns,
            work=spent.work,
            batches=spent.steps,
            batch_size=spent.batch_size,
            batch_work=spent.batch_work,
            batch_execution_ns=spent.batch_execution_ns,
            charge_nanousd=charge(spent.execution_ns, self.price.nanousd_per_second),
        )

    def failed(self, error: str) -> Receipt:
        """A request that got no answer costs nothing, whatever ran for it."""
        return self._receipt(status="failed", error=storable(error))

    def _receipt(self, **outcome: object) -> Receipt:
        known = {
            "id": self.id,
            "key_id": self.key_id,
            "created_at": self.created_at,
            "model": self.model,
            "version": self.version,
            "device": self.price.device,
            "artifact": self.artifact,
            "price_version": self.price.version,
            "nanousd_per_second": self.price.nanousd_per_second,
        }
        return Receipt.model_validate(known | outcome)


def storable(error: str) -> str:
    """The text may quote the caller: keep it short, and fit for any database."""
    return "".join(c if c.isprintable() else "?" for c in error[:500])

"""One arena for a whole call: buffers that are never needed at once share a slot of it."""

from luminal.ir import dims
from luminal_compiler.lowering.plan import Buffer, Plan, places


def share_slots(plan: Plan) -> list[list[Buffer]]:
    """The buffers of each slot. A slot is as large as the largest of them, at any sizes."""
    uses = [
        [place for place in dict.fromkeys(places(action)) if isinstance(place, Buffer)]
        for action in (*plan.actions, *plan.commits)
    ]
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    nbytes = {buffer: dims.evaluate(buffer.nbytes, plan.sizes) for buffer in last_use}
    slots: list[list[Buffer]] = []
    room: list[int] = []
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []
    for time, buffers in enumerate(uses):
        for buffer in (buffer for buffer in buffers if buffer not in slot_of):
            if not free:
                free.append(len(slots))
                slots.append([])
                room.append(0)
            # Among those that need grow least, the last one freed is likeliest to be in the cache.
            slot = min(reversed(free), key=lambda slot: _misfit(room[slot], nbytes[buffer]))
            free.remove(slot)
            slots[slot].append(buffer)
            slot_of[buffer], room[slot] = slot, max(room[slot], nbytes[buffer])
        free += [slot_of[buffer] for buffer in buffers if last_use[buffer] == time]
    return slots


def _misfit(room: int, needed: int) -> tuple[int, bool]:
    return max(needed - room, 0), room > 8 * needed

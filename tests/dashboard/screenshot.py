"""`make screenshot`: the README's picture, of real requests to a platform of its own."""

import tempfile
from pathlib import Path

from tests.dashboard.browsers import Tab, chromium
from tests.platforms import MINILM, SMOL, Platform

PICTURE = Path(__file__).parents[2] / "docs/images/dashboard.png"
QUESTIONS = ["What is gravity?", "Why is the sky blue?", "What is a compiler?"]
CENT = 10**7


def make_traffic(platform: Platform, admin) -> None:
    admin.deploy(f"hf:{SMOL}", "chat", budget=0)
    admin.deploy(f"hf:{MINILM}", "minilm", budget=0)
    admin.set_cap(CENT)
    support = admin.create_key(name="support-bot", model="chat", cap_nanousd=CENT // 10)
    with platform.client(support.key) as client:
        for question in QUESTIONS * 2:
            client.chat("chat", question, max_tokens=60)
    with platform.client(admin.create_key(name="search", model="minilm").key) as client:
        for size in range(1, 200):
            client.embed("minilm", QUESTIONS * (size % 5 + 1))


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        Platform(Path(home)).running() as platform,
        platform.client() as operator,
    ):
        operator.create_org("acme")
        key = operator.create_key(org="acme", role="admin", name="Ada").key
        with platform.client(key) as admin, chromium() as browser:
            make_traffic(platform, admin)
            Tab(browser).enter(admin).page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    main()

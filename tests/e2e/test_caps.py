"""Real callers against a cap."""

import asyncio
import sqlite3
from contextlib import closing

import openai
import pytest

import luminal as lm
from luminal.client.steps import ApiError
from luminal.money import billionths

TEXTS = ["A cap holds, however many callers come at once."]


def recount(platform, key_id):
    """The answered requests and their price, from the tables alone."""
    query = """SELECT execution_ns, prices.nanousd_per_second, waived_nanousd
        FROM receipts JOIN prices ON prices.version = price_version
        WHERE key_id = ? AND status != 'failed'"""
    with closing(sqlite3.connect(platform.home / "luminal.db")) as database:
        rows = database.execute(query, [key_id]).fetchall()
    return len(rows), sum(-(-ns * rate // 10**9) - waived for ns, rate, waived in rows)


def test_32_callers_spend_most_of_a_cap_and_never_more(platform, client, minilm):
    client.embed("minilm", TEXTS)
    limit = 60 * max(minilm["quote"]["alone"]["charge_nanousd"], client.usage().charge_nanousd)
    key = platform.json("keys", "create", "--role", "inference", "--cap", billionths(limit))

    async def spend(capped):
        answers = 0
        while True:
            try:
                await capped.embed("minilm", TEXTS)
            except ApiError as error:
                return answers, error
            answers += 1

    async def crowd():
        async with platform.client(key["key"], lm.AsyncClient) as capped:
            return await asyncio.gather(*(spend(capped) for _ in range(32))), await capped.usage()

    endings, usage = asyncio.run(crowd())
    for _, error in endings:
        assert (error.status, error.code) == (402, "insufficient_quota")
        assert key["id"] in str(error) and "a month" in str(error)
    assert usage.requests == sum(answers for answers, _ in endings)
    assert 0.9 * limit <= usage.charge_nanousd <= limit
    (cap,) = platform.json("caps", LUMINAL_API_KEY=key["key"])
    assert cap["spent_nanousd"] == usage.charge_nanousd
    assert recount(platform, key["id"]) == (usage.requests, usage.charge_nanousd)
    platform.json("billing", "audit")
    platform.json("caps", "remove", "--key", key["id"])
    with platform.client(key["key"]) as freed:
        assert len(freed.embed("minilm", TEXTS * 100)) == 100


def test_a_stream_stops_at_the_cap_and_so_does_a_job(operator, client, api, smol):
    story = {"model": "chat", "prompt": "Once upon a time", "extra_body": {"ignore_eos": True}}
    api.completions.create(**story, max_tokens=24)
    limit, key_id = 2 * client.usage().charge_nanousd, client.requests()[0].key_id
    operator.set_cap(limit, "total", key_id=key_id)
    stream, texts = api.completions.create(**story, max_tokens=1000, stream=True), []
    with pytest.raises(openai.APIError, match="spending cap") as stopped:
        texts += (chunk.choices[0].text for chunk in stream)
    assert stopped.value.code == "insufficient_quota" and "".join(texts)
    receipt = client.receipt(stream.response.headers["X-Request-Id"])
    assert receipt.output_tokens < 1000 and receipt.waived_nanousd > 0
    assert client.usage().charge_nanousd == limit
    with pytest.raises(openai.APIStatusError) as refused:
        api.completions.create(**story, stream=True)
    assert refused.value.status_code == 402
    job = client.submit("/v1/completions", {"model": "chat", "prompt": "Once"})
    with pytest.raises(ApiError, match="never resets"):
        client.job_result(job.id)

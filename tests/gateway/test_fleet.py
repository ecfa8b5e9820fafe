from tests.gateway.gateways import Gateway


def test_any_gateway_lists_them_all_and_says_which_leads(gateway, tmp_path):
    young = Gateway(gateway.services.database, tmp_path)
    old_id, young_id = gateway.services.membership.id, young.services.membership.id
    gateway.services.membership.beat()
    young.services.membership.beat()
    fleet = young.http(gateway.key("default", "operator").key).get("/api/fleet").json()
    assert [(each["id"], each["leads"], each["answering"]) for each in fleet["gateways"]] == [
        (old_id, True, False),
        (young_id, False, True),
    ]

"""A number that varies does not split an error, and a real status or code does."""

import pytest

from bqflow_widget.flow.verdict.error_patterns import pattern_of

NUMBERS = [1, 2, 22, 25, 99, *range(398, 432), 465, *range(499, 506), 587, 1042]


@pytest.mark.parametrize(
    "error",
    [
        "upstream timed out for request {}",
        "Gateway rejected request {}",
        "Request {} Timed Out",
        "request #{} Failed",
        "no label for consignment {}",
        "Could not render invoice {}.",
        "Lost shipment {} on the way",
        "INV-{} Was Sent Twice",
        "Order not found: {}",
        "Unknown customer: {}",
        "Invalid amount: {}",
        "Too many rows ({})",
        "card declined (order: {}, amount: 450)",
        "card declined, orderId: {}",
        "no stock for order_id {}",
        'rejected {{"order":{}}}',
        "product P2{:03} is out of stock",
        "{} invoices were rejected",
        "Import failed: {} rows were skipped",
        "Query returned {} rows",
        "Import failed: {} of 600",
        "Upload of {} MB is too large",
        "Quota reached ({}/1000)",
        "locked since 2026-03-11T03:{:02}:00Z",
        "bad token at render.js:{}:7",
        "request 1234{:04}-abcd-4def-8abc-0123456789ab expired",
    ],
)
def test_a_number_that_varies_makes_one_group(error):
    assert len({pattern_of(error.format(number)) for number in NUMBERS}) == 1


@pytest.mark.parametrize(
    "errors",
    [
        ["gave up after 1 attempt", "gave up after 3 attempts"],
        ["Validation failed with 1 error", "Validation failed with 12 errors"],
        ["balance is -5", "balance is 12.50", "balance is 1,200"],
    ],
)
def test_the_form_of_a_number_makes_no_difference(errors):
    assert len(set(map(pattern_of, errors))) == 1


@pytest.mark.parametrize(
    "error",
    [
        "Request failed with status code {}",
        "request 404 failed with {}",
        "request 17: HTTP {}",
        "Failed to fetch order 404: {}",
        "Failed to fetch orders: {}",
        "Failed to update index: {}",
        "Request failed ({})",
        "Invalid request: {}",
        "Stripe {}",
        "payment {}",
        "Error from stripe {}",
        "POST /v1/charges -> {}",
        "Gave up on error {}",
        "Retrying on a {}",
        "Got {} from the gateway",
        "gateway returned {} for request 500",
        "gateway returned {} errors",
        "status {} retries exhausted",
        "{} status code (no body)",
        '{{"status":{},"order":404}}',
    ],
)
def test_real_statuses_stay_apart(error):
    statuses = [400, 401, 404, 429, 500, 503]
    assert len({pattern_of(error.format(status)) for status in statuses}) == len(statuses)


@pytest.mark.parametrize("host", ["10.0.0.7", "mail.example.com", "localhost"])
def test_the_ports_of_services_stay_apart(host):
    ports = [22, 25, 587, 5432, 6379]
    assert len({pattern_of(f"connect ECONNREFUSED {host}:{port}") for port in ports}) == len(ports)

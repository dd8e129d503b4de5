import json

import pytest

from bqflow_widget.flow.masking import mask_credentials, mask_payload
from bqflow_widget.flow.wording import one_line

SECRET = "s3cr3tV4lue"
# § stands for the credential.
QUOTING = [
    "connect ECONNREFUSED postgres://app:§@db:5432/shop",
    "redis://:§@cache:6379 and amqps://u:§@mq/vhost?owner=a@b.com",
    "redis://§@cache",
    "mongodb+srv://me@corp.com:§@cluster0.example.net/db",
    r'{"dsn":"mysql:\/\/root:§@db\/shop"}',
    "GET /cb?next=postgres%3A%2F%2Fapp%3A§%40db",
    "dial app:§@tcp(db:3306)/shop",
    "401 for Bearer §.",
    "Authorization: Bearer §\r\nHost: api",
    "Authorization: Basic §\nAccept: */*",
    "authorization: token §",
    "Authorization: §",
    "map[Authorization:[Bearer §]]",
    "X-Api-Key: § was refused",
    "GET https://api/v1?api_key=§&page=2 failed",
    "https://maps/api?address=x&key=§",
    "https://s3/o?X-Amz-Credential=§&X-Amz-Signature=§&X-Amz-Expires=60",
    "https://a.blob.core.windows.net/c?sv=2020&sig=§",
    "(grant_type=refresh&client_secret=§)",
    '{"user":"app","password":"§","port":5432}',
    '{"accessToken": "§", "x-api-key": ["§"]}',
    r'body: "{\"password\":\"§\",\"user\":\"app\"}"',
    r"{\\\"token\\\":\\\"§\\\"}",
    '{"password":"§',
    "{ user: 'app', password: '§', dbPass: `§` }",
    "Map(1) { 'apiKey' => '§' }",
    "{'secret': b'§'}",
    "Login(user='app', password='§')",
    "host=db password=§ dbname=shop",
    "host=db password = '§' dbname=shop",
    "Server=db;Uid=app;Pwd={§};Encrypt=yes",
    "Server=db;User Id=app;Password=§;Database=shop",
    "AccountName=a;AccountKey=§;EndpointSuffix=core.windows.net",
    "Command failed: PGPASSWORD=§ pg_dump shop",
    "AWS_SECRET_ACCESS_KEY=§",
    "Command failed: curl -u app:§ https://api",
    "Command failed: mysqldump -u root -p§ shop",
    "Command failed: redis-cli -h cache -a § ping",
    "deploy --api-token § --force",
    "ALTER ROLE app PASSWORD '§'",
    "Key (token)=(§) already exists.",
    "<wsse:Password>§</wsse:Password>",
    "{User:app Password:§}",
    "Invalid API key: §",
    "login failed, password:§",
    "next=%2Flogin%3Fpassword%3D§%26user%3Dapp",
    "<p>{&quot;password&quot;:&quot;§&quot;}</p>",
    "command: { name: 'auth', args: [§] }",
]
ORDINARY = [
    "Invalid token",
    "Invalid token: expired",
    "Invalid password: too short",
    'password authentication failed for user "app"',
    "Access denied for user 'app'@'10.0.0.1' (using password: YES)",
    "Unexpected token '<', \"<!DOCTYPE \"... is not valid JSON",
    "Unexpected token: '}'",
    "Failed to refresh token: invalid_grant",
    "Could not get token: ECONNREFUSED 10.0.0.1:443",
    "Could not get token: 401 Unauthorized",
    "auth: TokenExpiredError: jwt expired",
    "A job in auth: E11000 duplicate key",
    "auth: 10.0.0.1:443 refused",
    "Could not read secret: arn:aws:secretsmanager:eu-west-1:1:secret:db-AbC123",
    "Invalid Bearer format",
    "Missing Bearer token in the Authorization header",
    'WWW-Authenticate: Bearer realm="api"',
    "Authorization: Bearer undefined",
    "Basic authentication is required",
    'null value in column "password" violates not-null constraint',
    '{"password":null,"max_tokens":4096,"token":""}',
    "bull:reset-password:8f14e45f-ceea",
    'reset-password "8f14e45f" failed: boom',
    "A job in reset-password: boom",
    "GET http://api:8080/users/ann@example.com failed",
    "ssh://git@github.com/acme/shop.git",
    "    at run (file:///app/node_modules/@acme/auth/token.js:10:5)",
    "Check token= or BQFLOW_TOKEN. Pass token=, or set it.",
    "bypass=cache compass=north key=orders",
    "task-0123456789abcdef0123 is in asia-southeast1",
]


@pytest.mark.parametrize("form", QUOTING)
def test_only_the_credential_is_masked(form):
    masked = form.replace("§", "***")
    assert mask_credentials(form.replace("§", SECRET)) == masked
    assert mask_credentials(masked) == masked


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("postgres://app:§@db/shop", "p@ss:w#rd"),
        ("postgres://app:§@db/shop", "12/cd+ef=="),
        ("https://§@o1.ingest.example.io/2", "0123456789abcdef" * 2),
        ('{"password":"§"}', r"two \"quoted\" words"),
        ("password='§' host=db", "it''s mine"),
        ("password=§ host=db", "a&b;c,d"),
        ("Uid=app;Pwd={§};", "a;b}}c"),
        ("Uid=app;Password=§;", "two words"),
        ("db:\n  password: §\n  port: 1", "swordfish"),
        ("postgres://app:§@db/shop", "token"),
        ("Invalid token: §", "abcdefghijklmnopqrstuvwxyz"),
        ("Bearer §", "swordfish"),
        ("Cookie: §\nHost: api", "sid=abc; theme=dark"),
        ("sent Basic §", "YXBwOnNlY3JldA=="),
        ("POST https://hooks.slack.com/services/§ 404", "T01/B02/" + "aB" * 12),
        ("-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----", "\nMIIE+a/b\nQQ==\n"),
        *[
            ("refused §.", start + "A1b2" * 9)
            for start in ("sk-proj-", "sk_live_", "ghp_", "xoxb-", "AIza", "npm_", "eyJhbGciOiJ9.")
        ],
        ("no such user §", "AKIA" + "A1B2" * 4),
    ],
)
def test_awkward_credentials_are_masked_whole(form, secret):
    assert mask_credentials(form.replace("§", secret)) == form.replace("§", "***")


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_errors_stay_readable(text):
    assert mask_credentials(text) == text


def test_a_line_is_masked_before_it_is_cut():
    text = " " * 60 + f"postgres://app:{SECRET * 20}@db"
    assert not any(SECRET[:3] in one_line(text, width) for width in range(1, 80))


def test_a_payload_is_masked_by_its_names_and_its_texts():
    payload = {"id": 7, "db": [{"password": 1234, "url": f"redis://:{SECRET}@c"}], "token": None}
    before = json.dumps(payload)
    masked = {"id": 7, "db": [{"password": "***", "url": "redis://:***@c"}], "token": None}
    assert mask_payload(payload) == masked
    assert json.dumps(payload) == before

import pytest

from ordray.errors import redact

SECRETS = "token access_token authToken key api_key apikey apiKey rlkey AWSAccessKeyId client_secret password sig"
SECRETS += " X-Amz-Signature X-Amz-Credential X-Amz-Security-Token X-Goog-Signature subscription-key functionKey"
SECRETS += " api_key2 access_token_v2 secret_key_base appkey sign design_token"
OTHERS = "design signal assignment keyword monkey tokenizer max_tokens secretary X-Amz-SignedHeaders download"


@pytest.mark.parametrize("name", f"{SECRETS} {OTHERS}".split())
def test_only_secrets_are_hidden_in_a_url(name):
    url = f"https://host/a.csv?v=1&{name}=2&w=3"
    assert redact(url) == (url.replace("=2", "=REDACTED") if name in SECRETS.split() else url)


def test_a_password_is_hidden_but_not_an_address_in_the_query():
    assert redact("https://me:pa?ss@host/a.csv") == redact("https://token@host/a.csv") == "https://REDACTED@host/a.csv"
    assert redact("https://host?by=me@example.org") == "https://host?by=me@example.org"

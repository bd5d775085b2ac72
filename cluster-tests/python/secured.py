"""The stock client against nodes with TLS. Usage: secured.py HOST DIRECTORY SECRET."""

import base64
import hmac
import json
import sys
import time

import pulsar

host, directory, secret = sys.argv[1:]
issued = []


def encoded(part):
    return base64.urlsafe_b64encode(part).rstrip(b"=")


def token(role="app", seconds=3):
    claims = json.dumps({"sub": role, "exp": int(time.time()) + seconds}).encode()
    signed = encoded(b'{"alg":"HS256"}') + b"." + encoded(claims)
    issued.append(time.monotonic())
    return (signed + b"." + encoded(hmac.digest(secret.encode(), signed, "sha256"))).decode()


def connect(url, authentication):
    return pulsar.Client(
        url,
        authentication=authentication,
        tls_trust_certs_file_path=f"{directory}/cluster.ca_file",
        logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
    )


def round_trips(client, prefix):
    # Enough topics for some to be on other nodes.
    for number in range(5):
        topic = f"{prefix}-{number}"
        consumer = client.subscribe(topic, "s")
        client.create_producer(topic).send(topic.encode())
        assert consumer.receive(20000).data() == topic.encode()


certificate = pulsar.AuthenticationTLS(f"{directory}/app.crt", f"{directory}/app.key")
for prefix, url in [("binary", f"pulsar+ssl://{host}:6651"), ("web", f"https://{host}:8443")]:
    client = connect(url, certificate)
    round_trips(client, prefix)
    client.close()

client = connect(f"pulsar+ssl://{host}:6651", pulsar.AuthenticationToken(token))
round_trips(client, "token")
producer = client.create_producer("renewed")
started = time.monotonic()
while time.monotonic() < started + 7:
    producer.send(b"")
assert sum(at > started for at in issued) >= 2, "no token was renewed"
client.close()

client = connect(f"pulsar+ssl://{host}:6651", pulsar.AuthenticationToken(token("stranger", 600)))
try:
    client.create_producer("renewed")
    sys.exit("a stranger got in")
except pulsar.AuthorizationError:
    client.close()

"""Sets keys of the topic `prices`, in batches. Usage: set_prices.py URL KEY=VALUE..."""

import sys

import pulsar


def main():
    url, *pairs = sys.argv[1:]
    client = pulsar.Client(url)
    producer = client.create_producer(
        "prices", batching_enabled=True, batching_max_messages=4, batching_max_publish_delay_ms=1000
    )
    results = []
    for pair in pairs:
        key, value = pair.split("=")
        producer.send_async(
            value.encode(), lambda result, _: results.append(result), partition_key=key
        )
    producer.flush()
    client.close()
    assert results == [pulsar.Result.Ok] * len(pairs), results


if __name__ == "__main__":
    main()

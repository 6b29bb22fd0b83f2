from flatview.utils.workers import LatestValueQueue


def test_queue_keeps_only_the_latest_value():
    queue = LatestValueQueue()
    for value in range(3):
        queue.put(value)
    assert (queue.get(), queue.get(), queue.skipped_count) == (2, None, 2)

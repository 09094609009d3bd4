"""What the monitor node logs for each released bundle format."""

from paths import ROOT


def test_the_monitor_asks_to_retrain_a_bundle_of_format_1(graph):
    monitor = graph.start("monitor_node", bundle=str(ROOT / "test/released/bundle_1"))
    graph.wait_until(lambda: "Retrain it" in monitor.read_output())
    assert "command timeout 0.05 s" in monitor.read_output()

from bag_fixtures import cart, command, params  # noqa: F401

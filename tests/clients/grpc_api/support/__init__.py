"""What the tests share: the broker, the drivers and the clients inside them."""

"""What must hold for any position scheme, as checks that `locant check` and the tests share."""

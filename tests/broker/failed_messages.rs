//! A message that a consumer has failed always comes again.

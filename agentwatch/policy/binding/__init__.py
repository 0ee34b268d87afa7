"""From a model to a bound policy. The only stage that looks at the machine."""

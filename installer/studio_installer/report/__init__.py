"""Events, and their terminal, JSON and wizard renderings. Works before the bootstrap."""

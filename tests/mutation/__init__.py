"""Mutation testing of the rules that can kill. It is outside CI."""

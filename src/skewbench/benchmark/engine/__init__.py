"""The one engine that trains and evaluates every stage."""

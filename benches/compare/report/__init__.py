"""Turns recorded results into verdicts, tables and charts."""

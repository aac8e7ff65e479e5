"""Recurrences over students' histories, each with a portable form and faster ones."""

import unittest

from shop.durations import parse_duration


class Durations(unittest.TestCase):
    def test_minutes(self):
        self.assertEqual(parse_duration("2m5s"), 125)

    def test_hours(self):
        self.assertEqual(parse_duration("1h30m"), 5400)

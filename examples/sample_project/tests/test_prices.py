import unittest

from shop.prices import discounted


class Prices(unittest.TestCase):
    def test_a_quarter_off(self):
        self.assertEqual(discounted(2000, 25), 1500)

    def test_rounds_to_the_nearest_cent(self):
        self.assertEqual(discounted(995, 10), 896)

import unittest

from shop.stock import available


class Stock(unittest.TestCase):
    def test_some_reserved(self):
        self.assertEqual(available(10, 3), 7)

    def test_oversold(self):
        self.assertEqual(available(2, 5), 0)

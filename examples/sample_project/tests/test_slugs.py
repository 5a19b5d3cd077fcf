import unittest

from shop.slugs import slugify


class Slugs(unittest.TestCase):
    def test_words(self):
        self.assertEqual(slugify("Blue Mug"), "blue-mug")

    def test_punctuation(self):
        self.assertEqual(slugify("Tea, Coffee & More!"), "tea-coffee-more")

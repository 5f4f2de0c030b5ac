"""Matrices that stay smaller than an array of their numbers would be, or are never copied into one."""

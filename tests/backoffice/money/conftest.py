from tests.support.month import desk, month

__all__ = ["desk", "month"]

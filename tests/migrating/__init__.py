import pytest

pytest.register_assert_rewrite("tests.migrating.guide", "tests.migrating.rows")

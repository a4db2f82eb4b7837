from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, transaction
from django.test import TestCase, TransactionTestCase

from shop.checks import allow_flush, check_now, validated
from shop.models import Account, Posting


class RolledBack(TestCase):
    """These never commit, so checks that wait for the commit must be asked for."""

    @classmethod
    def setUpTestData(cls):
        cls.ada = Account.objects.create(email="ada@example.com")

    def post(self, cents):
        Posting.objects.create(entry=1, account=self.ada, cents=cents)

    def test_a_failure_becomes_an_error_on_its_field(self):
        for email, message in [
            ("ADA@example.com", "That address is taken."),
            ("ada", "Enter an email address."),
        ]:
            with self.assertRaises(ValidationError) as caught:
                with validated({"email_free": "email", "email_shape": "email"}):
                    Account.objects.create(email=email)
            self.assertEqual(caught.exception.message_dict, {"email": [message]})
        self.assertEqual(Account.objects.count(), 1)

    def test_other_integrity_errors_pass_through(self):
        with self.assertRaises(IntegrityError), validated():
            Account.objects.create(email=None)

    def test_an_entry_may_span_statements(self):
        with validated():
            self.post(500)
            self.post(-500)
        self.assertEqual(Posting.objects.count(), 2)

    def test_an_unbalanced_entry_is_found_without_a_commit(self):
        with self.assertRaises(ValidationError) as caught, validated():
            self.post(500)
        self.assertEqual(
            caught.exception.message_dict, {NON_FIELD_ERRORS: ["The entry does not balance."]}
        )
        self.assertEqual(Posting.objects.count(), 0)

    def test_django_judges_pending_checks_as_it_does_foreign_keys(self):
        self.post(500)
        # TestCase calls this after every test.
        with self.assertRaisesMessage(IntegrityError, "CHECK_FAILED"), transaction.atomic():
            connection.check_constraints()
        self.post(-500)
        check_now()


class Committed(TransactionTestCase):
    """Django truncates every table after each of these, which min_rows(1) forbids."""

    def setUp(self):
        self.ada = Account.objects.create(email="ada@example.com")

    def tearDown(self):
        # Django closes the connection after truncating, so the next test is judged in full.
        allow_flush(Account)

    def test_an_unbalanced_entry_fails_at_the_commit(self):
        with self.assertRaises(IntegrityError) as caught, transaction.atomic():
            Posting.objects.create(entry=1, account=self.ada, cents=500)
        self.assertEqual(caught.exception.__cause__.diag.constraint_name, "balanced")
        self.assertEqual(Posting.objects.count(), 0)

    def test_the_last_account_stays(self):
        with self.assertRaisesMessage(IntegrityError, "min_rows(1)"):
            self.ada.delete()
        with self.assertRaises(CommandError):
            call_command("flush", interactive=False)
        self.assertEqual(Account.objects.count(), 1)

from django.db import migrations

from shop.checks import add_check


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    operations = [
        add_check("shop_account", "email_shape", "email LIKE '%@%'", "Enter an email address."),
        add_check("shop_account", "email_free", "unique(lower(email))", "That address is taken."),
        add_check("shop_account", "some_account", "min_rows(1)", "The last account must stay."),
        add_check(
            "shop_posting",
            "balanced",
            "per_group(entry, sum(cents) = 0)",
            "The entry does not balance.",
        ),
    ]

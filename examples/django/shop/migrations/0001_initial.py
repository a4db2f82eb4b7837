from django.contrib.postgres.operations import CreateExtension
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        # This needs a superuser, unless one has already created the extension.
        CreateExtension("croft_checks"),
        migrations.CreateModel(
            "Account",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("email", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            "Posting",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("entry", models.IntegerField(db_index=True)),
                ("account", models.ForeignKey("shop.account", on_delete=models.CASCADE)),
                ("cents", models.IntegerField()),
            ],
        ),
    ]

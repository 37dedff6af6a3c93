from django.contrib.postgres.operations import CreateExtension
from django.db import migrations


class Migration(migrations.Migration):
    operations = (
        CreateExtension("vector"),
        CreateExtension("pg_decay"),
        migrations.RunSQL(
            """SELECT decay_apply('{"types": {"acute_event": {"half_life_hours": 6}}}')"""
        ),
    )

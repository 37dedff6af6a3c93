from django.contrib.postgres.indexes import PostgresIndex
from django.db import models
from pgvector.django import CosineDistance, VectorField


class DecayIndex(PostgresIndex):
    suffix = "decay"


class Note(models.Model):
    topic = models.TextField()
    note_type = models.TextField()
    ts = models.DateTimeField()
    embedding = VectorField(dimensions=3)
    superseded_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        db_table = "notes"
        indexes = (DecayIndex(fields=["note_type", "ts", "embedding"], name="notes_decay"),)


def search(vector: list[float]) -> models.QuerySet[Note]:
    similarity = 1 - CosineDistance("embedding", vector)
    score = models.Func(
        similarity, "ts", "note_type", function="decay_score", output_field=models.FloatField()
    )
    return Note.objects.filter(superseded_at=None).order_by(score.desc())[:10]

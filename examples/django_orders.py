"""Django's ORM on PostgreSQL, whose connections are killed between queries and in transactions."""

from urllib.parse import urlsplit

import django
import psycopg
import servers
from django.conf import settings
from django.db import OperationalError, close_old_connections, connection, models, transaction

from anyretry import Policy, add_listener, retrying

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}})
django.setup()
kills = []  # For each query to come, whether its connection is killed first.


class Order(models.Model):
    id = models.AutoField(primary_key=True)
    item = models.TextField()

    class Meta:
        app_label = "shop"


# -- recipe
def reconnect(event):
    # Inside `atomic`, closing the connection would throw the transaction away.
    if event.kind == "retry" and not connection.in_atomic_block:
        close_old_connections()


DB = Policy(base_delay=0.01, on_event=reconnect)


@retrying(DB)
def count_orders():
    return Order.objects.count()


@retrying(DB)
@transaction.atomic
def place_order(item):
    Order.objects.create(item=item)
    return count_orders()


# -- end


def check():
    kills[:] = [True]
    try:
        Policy(base_delay=0.01).call(Order.objects.count)
    except OperationalError as error:
        print(f"Without reconnect, every retry failed: {error}")
    else:
        raise AssertionError("Django reconnected by itself")
    close_old_connections()

    kills[:] = [True]
    assert count_orders() == 0 and not kills
    print("With it, a query outlived its connection")

    heard = []
    add_listener(lambda event: heard.append((event.name, event.reason or event.kind)))
    kills[:] = [False, True]
    assert place_order("apple") == count_orders() == 1
    print(f"Killed after its INSERT, the transaction ran again and wrote once: {heard}")
    assert heard == [
        ("count_orders", "open_transaction"),
        ("place_order", "retry"),
        ("place_order", "recovered"),
    ]


def main():
    with servers.postgres() as url, psycopg.connect(url, autocommit=True) as admin:

        def sabotage(execute, *query):
            if kills and kills.pop(0):
                victim = connection.connection.info.backend_pid
                admin.execute("select pg_terminate_backend(%s, 20000)", [victim])
            return execute(*query)

        at = urlsplit(url)
        connection.settings_dict.update(
            HOST=at.hostname, PORT=at.port, USER=at.username, PASSWORD=at.password, NAME="postgres"
        )
        with connection.schema_editor() as editor:
            editor.create_model(Order)
        with connection.execute_wrapper(sabotage):
            check()
        connection.close()


if __name__ == "__main__":
    main()

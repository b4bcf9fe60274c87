"""Connection pools for the ledger, and the translation of driver errors."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from string.templatelib import Template
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import class_row, namedtuple_row
from psycopg_pool import AsyncConnectionPool

from leadgate.domain.errors import ConfigError, LedgerUnavailableError

type Connection = psycopg.AsyncConnection[Any]

type SqlQuery = str | Template
type SqlParams = Mapping[str, Any] | None

DATABASE_CONNECT_TIMEOUT_SECONDS = 2
_CONNECTION_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "row_factory": namedtuple_row,
    "connect_timeout": DATABASE_CONNECT_TIMEOUT_SECONDS,
    "prepare_threshold": None,
    "client_encoding": "utf8",
    # Detect a server that became unreachable without closing its sockets.
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}


@contextmanager
def translate_driver_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.UndefinedTable:
        raise LedgerUnavailableError("The ledger has no tables. Run `leadgate migrate`.") from None
    except (
        psycopg.OperationalError,
        psycopg.errors.ReadOnlySqlTransaction,
        psycopg.errors.IdleInTransactionSessionTimeout,
    ) as error:
        raise LedgerUnavailableError(
            f"PostgreSQL is not available ({type(error).__name__}). Check that it runs "
            "(`leadgate up` starts the embedded one), has disk space and accepts the login."
        ) from None


async def _configure_session(connection: Connection) -> None:
    # The timeout releases the locks of a process that is suspended inside a transaction.
    await connection.execute("SET jit = off; SET timezone = 'UTC'; SET idle_in_transaction_session_timeout = '10s'")


async def _configure_session_without_seqscan(connection: Connection) -> None:
    await _configure_session(connection)
    await connection.execute("SET enable_seqscan = off")
    # For one lead, parsing and planning a statement take longer than executing it.
    connection.prepare_threshold = 1


def _execute_query[Row](
    cursor: psycopg.AsyncCursor[Row], sql: SqlQuery, params: SqlParams
) -> Awaitable[psycopg.AsyncCursor[Row]]:
    if not isinstance(sql, Template):
        return cursor.execute(sql, params)
    if params is not None:
        raise TypeError("`params` must be None if `sql` is a t-string, which carries its own parameters.")
    return cursor.execute(sql)


async def fetch_as[Row](
    connection: Connection, row_type: type[Row], sql: SqlQuery, params: SqlParams = None
) -> list[Row]:
    """Return the rows as instances of `row_type`, which must have a field for each column."""
    async with connection.cursor(row_factory=class_row(row_type)) as cursor:
        return await (await _execute_query(cursor, sql, params)).fetchall()


class ConnectionPool:
    """A pool in autocommit mode. `on_broken` is awaited when one of its connections breaks."""

    def __init__(
        self,
        url: str,
        size: int,
        configure: Callable[[Connection], Awaitable[None]],
        on_broken: Callable[[], Awaitable[None]],
    ) -> None:
        self._on_broken = on_broken
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            url,
            kwargs=_CONNECTION_OPTIONS,
            configure=configure,
            min_size=0,
            max_size=size,
            timeout=DATABASE_CONNECT_TIMEOUT_SECONDS,
            # The default backoff would last longer than a short outage. The next caller reconnects.
            reconnect_timeout=1,
            max_idle=120,
            num_workers=2,
            open=False,
        )

    @asynccontextmanager
    async def _acquire_connection(self) -> AsyncIterator[Connection]:
        with translate_driver_errors():
            connection = await self._pool.getconn()
            try:
                yield connection
            finally:
                is_broken = connection.broken
                await self._pool.putconn(connection)
                if is_broken:
                    await self._on_broken()

    async def fetch_as[Row](self, row_type: type[Row], sql: SqlQuery, params: SqlParams = None) -> list[Row]:
        async with self._acquire_connection() as connection:
            return await fetch_as(connection, row_type, sql, params)

    async def fetch_rows(self, sql: SqlQuery, params: SqlParams = None) -> list[tuple[Any, ...]]:
        """Return the rows as named tuples. For more than a few columns, use `fetch_as`."""
        async with self._acquire_connection() as connection:
            return await (await _execute_query(connection.cursor(), sql, params)).fetchall()

    async def fetch_column(self, sql: SqlQuery, params: SqlParams = None) -> list[Any]:
        """Return the values of a query that has one column."""
        return [value for (value,) in await self.fetch_rows(sql, params)]

    async def fetch_set(self, sql: SqlQuery, params: SqlParams = None) -> set[Any]:
        return set(await self.fetch_column(sql, params))

    async def execute(self, sql: SqlQuery, params: SqlParams = None) -> int:
        """Execute a statement and return its row count."""
        async with self._acquire_connection() as connection:
            return (await _execute_query(connection.cursor(), sql, params)).rowcount

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self._acquire_connection() as connection, connection.transaction():
            yield connection


class Database(ConnectionPool):
    """The ledger: a default pool and `without_seqscan`, each of up to `size` connections.

    Use `without_seqscan` for the statements that every lead passes through. Its sessions cache their
    plans, and those of foreign-key checks and triggers. A burst grows a table a thousandfold before its
    statistics are updated, and a sequential scan planned for the small table would make the burst quadratic.
    """

    def __init__(self, url: str, size: int = 10) -> None:
        try:
            conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            url_format = "postgresql://user:password@host:5432/database"
            raise ConfigError(f"LEADGATE_DATABASE_URL: write it as {url_format}.") from None
        super().__init__(url, size, _configure_session, self._drain_pools)
        self.without_seqscan = ConnectionPool(url, size, _configure_session_without_seqscan, self._drain_pools)
        self._url = url

    async def __aenter__(self) -> Self:
        await self._pool.open()
        await self.without_seqscan._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.without_seqscan._pool.close()
        await self._pool.close()

    async def _drain_pools(self) -> None:
        """One broken connection suggests a server restart, so replace the connections of both pools."""
        await self._pool.drain()
        await self.without_seqscan._pool.drain()

    @asynccontextmanager
    async def open_dedicated_connection(self) -> AsyncIterator[Connection]:
        """Open a connection outside the pools, for LISTEN and for migrations."""
        with translate_driver_errors():
            async with await psycopg.AsyncConnection.connect(self._url, **_CONNECTION_OPTIONS) as connection:
                yield connection

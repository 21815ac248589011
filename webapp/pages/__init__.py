"""The console. Each module in `PAGES` has a blueprint `bp`, built and guarded with the helpers in `shell`."""

import logging

from flask import Flask

from closeout.services.users import offer_setup
from closeout.store import Store
from webapp.pages import (
    accounts,
    alerts,
    audit,
    backends,
    case_actions,
    cases,
    connect,
    failed,
    login,
    many_cases,
    money,
    order_actions,
    orders,
    overview,
    pauses,
    payouts,
    people,
    periods,
    preferences,
    reconciliation,
    reports,
    run_actions,
    sources,
    transactions,
    uploads,
)
from webapp.pages.shell.failures import show_failure
from webapp.pages.shell.templating import install_templating
from webapp.pages.shell.visitor import install_cookies

logger = logging.getLogger(__name__)

PAGES = (
    accounts,
    alerts,
    audit,
    backends,
    case_actions,
    cases,
    connect,
    failed,
    login,
    many_cases,
    money,
    order_actions,
    orders,
    overview,
    pauses,
    payouts,
    people,
    periods,
    preferences,
    reconciliation,
    reports,
    run_actions,
    sources,
    transactions,
    uploads,
)


def install(app: Flask, store: Store) -> None:
    install_cookies(app, store)
    install_templating(app, store.settings)
    for page in PAGES:
        app.register_blueprint(page.bp)
    for status in (404, 405):  # an address that matches no route reaches no blueprint's handlers
        app.register_error_handler(status, show_failure)
    if code := offer_setup(store):
        logger.warning("Nobody can log in yet. Open /setup and give the code %s, or run `closeout user add`.", code)

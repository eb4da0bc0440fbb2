import contextlib
import shutil
import socket

import pytest

CHROMIUM_FLAGS = [
    "--headless",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--no-proxy-server",
    "--no-sandbox",  # Playwright's default too. Chromium's sandbox cannot run as root.
    "--disable-dev-shm-usage",
]
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.type": 1,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


def find_program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    pytest.skip(f"needs {' or '.join(names)} on PATH")


@contextlib.contextmanager
def launch_firefox():
    """All traffic except loopback goes to a proxy port that refuses connections, and DNS is disabled."""
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = find_program("firefox-esr", "firefox")
    service = webdriver.FirefoxService(find_program("geckodriver"))
    options.add_argument("--headless")
    options.enable_bidi = True
    options.unhandled_prompt_behavior = "ignore"
    with socket.socket() as closed_proxy:
        closed_proxy.bind(("127.0.0.1", 0))
        options.preferences.update(FIREFOX_PREFERENCES)
        options.set_preference("network.proxy.socks_port", closed_proxy.getsockname()[1])
        with webdriver.Firefox(options, service) as driver:
            yield driver


def launch_chromium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium", "chromium-browser", "google-chrome")
    service = webdriver.ChromeService(find_program("chromedriver"))
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    options.enable_bidi = True
    options.unhandled_prompt_behavior = "ignore"
    return webdriver.Chrome(options, service)


@pytest.fixture(scope="module", params=[launch_chromium, launch_firefox], ids=["chromium", "firefox"])
def driver(request):
    """Each browser through Selenium, because Playwright cannot drive Firefox ESR.

    The drivers' paths are explicit, so Selenium Manager, which downloads drivers and sends statistics, never runs.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        with request.param() as driver:
            yield driver

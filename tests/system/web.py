"""What tests of metrics and of the dashboard share."""

import re
import urllib.error
import urllib.request


def fetch(url, **options):
    """The status and the text."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, **options), timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except urllib.error.URLError as failure:
        return None, str(failure)


def total_of(scrape, name, label=""):
    """Of the series that have this among their labels."""
    rows = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", scrape, re.MULTILINE)
    return sum(float(value) for labels, value in rows if label in labels)

import pytest

from streamdet.config.loader import load_settings
from streamdet.errors import SettingsError


@pytest.mark.parametrize(
    "line",
    [
        r'url = "http://me:hunter\2@127.0.0.1:9090"',
        "url = http://me:hunter2@127.0.0.1:9090",
        'url = ["http://me:hunter2@127.0.0.1:9090"]',
        'headers = "Authorization: Bearer hunter2"',
        "headers.X-Api-Key = hunter2",
    ],
)
def test_error_about_a_malformed_setting_masks_its_credentials(tmp_path, line):
    path = tmp_path / "settings.toml"
    path.write_text(f"[prometheus]\n{line}\n")
    with pytest.raises(SettingsError, match=r"\*\*\*") as error:
        load_settings(str(path))
    assert "hunter" not in str(error.value)

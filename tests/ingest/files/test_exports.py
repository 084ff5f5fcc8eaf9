"""The export layouts of loggers, historians and monitoring tools."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from tests.ingest.file_reading import parse_utc, read_table

START = datetime(2026, 3, 14, 15, 9)
TIMES = [START + timedelta(minutes=step) for step in range(40)]
ROWS = np.array([[20.25 + step % 7, -3.5 + step % 3] for step in range(40)])

# Each layout is (header lines, row template, expected fields). The template's variables are the time `t`,
# `epoch`, the row number `n`, and the values `a` and `b`.
LAYOUTS = {
    "Grafana": ('sep=,\n"Time","a","b"', "{t:%Y-%m-%d %H:%M:%S},{a} °C,{b} W", "a b"),
    "Grafana, raw": ('"Time","a","b"', "{epoch}000,{a},{b}", "a b"),
    "InfluxDB 1": ("name,tags,time,a,b", "cpu,,{epoch}000000000,{a},{b}", "a b"),
    "InfluxDB 2": (
        "#group,false,false,true,true,false,true,false,false\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,string,double,double\n"
        "#default,_result,,,,,,,\n,result,table,_start,_stop,_time,_measurement,a,b",
        ",,0,2026-01-01T00:00:00Z,2027-01-01T00:00:00Z,{t:%Y-%m-%dT%H:%M:%S}Z,m,{a},{b}",
        "a b",
    ),
    "ThingSpeak": (
        "created_at,entry_id,field1,field2",
        "{t:%Y-%m-%d %H:%M:%S} UTC,{n},{a},{b}",
        "field1 field2",
    ),
    "Keysight": (
        "Name:,Data Instr\nAcquisition Date:,3/14/2026 3:09:00 PM\nTotal Channels:,2\n"
        "Channel,Name,Function,Range,Resolution,AdvSettings,Scale\n101,,Temp,None,C,x,False\n"
        "Scan  Control:,Start Action:,Immediately\nScan,Time,101,102",
        "{n},{t:%m/%d/%Y %H:%M:%S}:000,{a},{b}",
        "101 102",
    ),
    "Graphtec": (
        'Vendor,"GRAPHTEC"\nModel,"GL240"\nSampling interval,1min\nData\nNumber,Date&Time,ms,CH1,CH2,Alarm1\n'
        "NO.,Time,ms,degC,degC,A1234",
        "{n},{t:%Y/%m/%d %H:%M:%S},0,{a:+8},{b:+8},LLLL",
        "CH1 CH2",
    ),
    "Perfmon": (
        '"(PDH-CSV 4.0) (UTC)(0)","\\\\PC\\a","\\\\PC\\b"',
        '"{t:%m/%d/%Y %H:%M:%S}.000","{a}","{b}"',
        "\\\\PC\\a \\\\PC\\b",
    ),
    "NDBC": (
        "#YY  MM DD hh mm WSPD  ATMP\n#yr  mo dy hr mn m/s  degC",
        "{t:%Y %m %d %H %M}  {a}  {b}",
        "WSPD ATMP",
    ),
    "parts": ("No,year,month,day,hour,minute,a,b", "{n},{t:%Y,%m,%d,%H,%M},{a},{b}", "a b"),
    "DWD": ("MESS_DATUM;a;b;eor", "{t:%Y%m%d%H%M};  {a};  {b};eor", "a b"),
    "compact": ("timestamp,a,b", "{t:%Y%m%d%H%M%S},{a},{b}", "a b"),
    "basic ISO": ("time,a,b", "{t:%Y%m%dT%H%M%S}Z,{a},{b}", "a b"),
    "AirQualityUCI": ("Date;Time;a;b;;", "{t:%d/%m/%Y;%H.%M.%S};{a};{b};;", "a b"),
    "PI": ("Timestamp\ta\tb", "{t:%d-%b-%y %H:%M:%S}\t{a}\t{b}", "a b"),
    "Arduino": ("unixtime, a, b", "{epoch}, {a}, {b}", "a b"),
    "unusual name": ("sample_time,a,b", "{epoch},{a},{b}", "a b"),
    "two times": ("Time,Epoch,Elapsed time (s),a,b", "{t:%Y-%m-%d %H:%M},{epoch},{n}0.5,{a},{b}", "a b"),
    "spaces": ("date time a b", "{t:%Y-%m-%d %H:%M:%S} {a} {b}", "a b"),
    "spaces, one name": ("time a b", "{t:%Y-%m-%d %H:%M:%S} {a} {b}", "a b"),
    "pandas": (",time,a,b", "{n},{t:%Y-%m-%d %H:%M:%S}+00:00,{a},{b}", "a b"),
    "R": ('"time" "a" "b"', '"{n}" "{t:%Y-%m-%d %H:%M:%S}" {a} {b}', "a b"),
    "date(1)": ("when,a,b", "{t:%a %b %d %H:%M:%S} UTC 2026,{a},{b}", "a b"),
    "Kibana": ('"@timestamp",a,b', '"{t:%b %d, %Y @ %H:%M:%S}.000",{a},{b}', "a b"),
    "psql": (" time | a | b\n------+---+---", " {t:%Y-%m-%d %H:%M:%S}+00 | {a} | {b}", "a b"),
    "clock first": ("Uhrzeit;Datum;a;b", "{t:%H:%M:%S;%d.%m.%Y};{a};{b}", "a b"),
    "date at midnight": ("Date,Time,a,b", "{t:%Y-%m-%d 00:00:00,%H:%M:%S},{a},{b}", "a b"),
    "inches": ("time,a,b,note", '{t:%Y-%m-%d %H:%M},{a},{b},5" pipe', "a b"),
    "wrapped header": ('time,"a\n(bar)",b', "{t:%Y-%m-%d %H:%M},{a},{b}", "a_(bar) b"),
    "long preamble": (
        "".join(f"# setting {n}: on\n" for n in range(400)) + "time,a,b",
        "{t:%Y-%m-%d %H:%M},{a},{b}",
        "a b",
    ),
    "device rows": (";SN 1;SN 1\n;a;b\n;Analog;Analog\nTime;W;Hz", "{t};{a};{b}", "a b"),
    "units row first": ("Time,W,Hz\n,a,b", "{t},{a},{b}", "a b"),
    "channel rows": ('"Ch","0001","0002"\n"Tag","a","b"\n"Unit","°C","°C"\n"Data"', "{t},{a},{b}", "a b"),
    "Markdown": ("| time | a | b |\n|---|---:|---:|", "| {t} | {a} | {b} |", "a b"),
    "sqlcmd": ("time a b\n---- -- ---", "{t}.000 {a} {b}", "a b"),
    "Zabbix": ("clock,a,b", "{epoch},{a},{b}", "a b"),
    "PVGIS": ("Elevation (m):\t250\n\ntime,a,b", "{t:%Y%m%d:%H%M},{a},{b}", "a b"),
    "hour columns": ("Date,Hour,Minute,a,b", "{t:%Y-%m-%d,%H,%M},{a},{b}", "a b"),
    "text formulas": ("time,a,b", '="{t}",="{a}",="{b}"', "a b"),
    "no-break space": ("time,a,b", "{t:%m/%d/%Y %I:%M\u202f%p},{a}\xa0°C,{b}", "a b"),
    "NUL padding": ("time,a,b", "\0\0\0{t},{a},{b}", "a b"),
    "JSON": ("", '{{"timestamp": "{t:%Y-%m-%dT%H:%M:%S}Z", "a": {a}, "b": {b}}}', "a b"),
    "JSON, epoch": ("", '{{"ts": {epoch}000, "a": {a}, "b": "{b}", "message": "fine"}}', "a b"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_export_equals_clean_table(tmp_path, name):
    header, row_template, expected_fields = LAYOUTS[name]
    lines = [
        row_template.format(t=time, epoch=int(parse_utc(str(time))), n=n + 1, a=a, b=b)
        for n, (time, (a, b)) in enumerate(zip(TIMES, ROWS.tolist(), strict=True))
    ]
    (path := tmp_path / "export.txt").write_text("\n".join([header, *lines, ""]), encoding="utf-8")

    table = read_table(path)

    assert [field.replace(" ", "_") for field in table.fields] == expected_fields.split()
    assert table.rows.tolist() == ROWS.tolist()
    assert table.times.tolist() == [parse_utc(str(time)) for time in TIMES]
    assert not table.warnings


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        (
            '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"',
            '"{name}";"{t:%d.%m.%Y %H:%M:%S}";{value};1;4{n}0',
        ),
        ("entity_id,state,last_changed", "{name},{value},{t:%Y-%m-%dT%H:%M:%S}.000Z"),
        ("Timestamp,Tag,Value", "{t},{name},{value}"),
    ],
)
def test_long_format_has_one_stream_per_sensor(tmp_path, header, row_template):
    lines = [
        row_template.format(t=time, n=n, name=name, value=value)
        for n, (time, values) in enumerate(zip(TIMES, ROWS.tolist(), strict=True))
        for name, value in zip("ab", values, strict=True)
    ]
    (path := tmp_path / "export.csv").write_text("\n".join([header, *lines]))

    table = read_table(path)

    assert table.streams == ["a", "b"] * len(ROWS)
    assert table.rows[:, 0].tolist() == ROWS.ravel().tolist()

from product import case, gradwatch, run_cases


def test_a_name_stays_text_in_csv_and_in_the_terminal(founding_store, tmp_path):
    text = case("NAME", "(x * 0).std()").replace("'NAME'", '"=SUM(A1)\\u001b[2J"')
    run_cases(tmp_path, text, "1.6.0", "1.7.0")
    table = gradwatch("export", "--format=csv", "--results", tmp_path / "results").stdout
    assert table.splitlines()[1].startswith("'=SUM(A1)\\x1b[2J,")
    assert "=SUM(A1)\\x1b[2J" in gradwatch("changes", "--results", tmp_path / "results").stdout

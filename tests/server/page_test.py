"""The page, in Chromium."""

import json
import shutil

from harness import main
from selenium import webdriver
from server import AGENT_TEMPLATE, ServerTest, scripted_model, wait_for

HOSTILE = (
    "<script>document.title = 'run'</script>",
    "<img src=x onerror=\"document.title = 'run'\">",
    "<svg><style>body { display: none }</style></svg>",
    '<iframe src="/health"></iframe><form action="/x"><input name=a></form>',
    "[click](javascript:document.title='run')",
    "[data](data:text/html,hello)",
    "<a href='/x'>a & b</a>",
)
MARKDOWN = "# Title\n\n**Bold** `a<b`\n\n- one\n- two\n\n| x |\n|---|\n| y |\n\n```html\n<b>&amp;</b>\n```\n\n"


def open_browser(size="1200,800"):
    """Its host rules keep it from reaching anything but the tests' own servers."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in (
        *("--headless", "--no-sandbox", "--no-proxy-server", "--disable-dev-shm-usage", f"--window-size={size}"),
        "--host-resolver-rules=MAP box.local 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class Page(ServerTest):
    def setUp(self):
        super().setUp()
        if not shutil.which("chromedriver") or not shutil.which("chromium"):
            self.skipTest("chromium-driver is not installed")
        self.browser = open_browser()
        self.addCleanup(self.browser.quit)

    def visit(self, *pieces, flags=(), host="127.0.0.1"):
        model = scripted_model(pieces)
        model.keys["tokenizer.chat_template"] = AGENT_TEMPLATE
        self.server = self.serve("-a", "<i>tiny</i>", "-c", 2048, *flags, model=model)
        self.origin = f"http://{host}:{self.server.port}"
        self.browser.get(self.origin)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
        return self.browser.execute_script(script, selector)

    def say(self, text):
        count = len(self.texts(".assistant footer"))
        wait_for(lambda: self.texts("#model option"))
        self.one("#text").send_keys(text + "\n")
        wait_for(lambda: "tokens" in "".join(self.texts(".assistant footer")[count:]) or self.texts("#problem")[0])

    def test_markdown_shows_and_markup_stays_text(self):
        picture = "![secret](http://127.0.0.1/picture.png)"
        self.visit(HOSTILE[1], "</think>", MARKDOWN, *(text + "\n\n" for text in (*HOSTILE, picture)), host="box.local")
        self.say(HOSTILE[0])
        for selector, expected in (
            (".content h2, .content strong", ["Title", "Bold"]),
            (".content li, .content td", ["one", "two", "y"]),
            (".content code", ["a<b", "<b>&amp;</b>"]),
            (".content a", ["http://127.0.0.1/picture.png"]),
            (".user p", [HOSTILE[0]]),
            (".reasoning div", [HOSTILE[1]]),
            ("#model option", ["<i>tiny</i>"]),
            ("#messages :is(script, img, svg, style, iframe, form, input, b)", []),
        ):
            self.assertEqual(self.texts(selector), expected, selector)
        for text in HOSTILE:
            self.assertIn(text, self.texts(".content")[0])
        wait_for(lambda: "A token's time" in self.texts("#status")[0])
        self.assertRegex(self.texts("#status")[0], "<i>tiny</i>.*context of 2048.*Node 0")
        self.assertEqual((self.browser.title, self.browser.get_log("browser")), ("moe-run", []))
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        asked = {each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"}
        self.assertEqual({url for url in asked if not url.startswith((self.origin + "/", "data:"))}, set())
        self.browser.refresh()
        wait_for(lambda: self.texts(".content strong") == ["Bold"])

    def test_files_as_people_save_them_make_one_prompt(self):
        self.visit("</think>", "Yes.")
        text, sizes = "Grüße\n```\nb\n", set()
        for saved in text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"):
            (self.folder / "notes.txt").write_bytes(saved)
            self.one("#new").click()
            self.one("#files").send_keys(str(self.folder / "notes.txt"))
            wait_for(lambda: self.texts("#attached li"))
            self.say("Read it.")
            sizes.add(self.browser.execute_script("return JSON.parse(sessionStorage.chat)[0].content"))
        self.assertEqual(sizes, {f'File "notes.txt":\n````\n{text}\n````\n\nRead it.'})
        (self.folder / "notes.txt").write_bytes(text.encode("latin-1"))
        self.one("#files").send_keys(str(self.folder / "notes.txt"))
        wait_for(lambda: "Save it as UTF-8" in self.texts("#problem")[0])

    def test_it_asks_for_the_key_and_gives_a_refused_question_back(self):
        self.visit("</think>", "Yes.", flags=("--api-key", "key"))
        wait_for(self.one("#key").is_displayed)
        self.one("#key").send_keys("key\t")
        self.browser.execute_script("document.getElementById('text').value = 'a'.repeat(3000)")
        self.say("?")
        self.assertIn("maximum context length", self.texts("#problem")[0])
        self.assertEqual((self.one("#text").get_property("value"), self.texts(".user")), ("a" * 3000 + "?", []))
        self.one("#text").clear()
        self.say("Well?")
        self.assertEqual(self.texts(".content"), ["Yes."])


if __name__ == "__main__":
    main()

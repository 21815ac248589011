"""A small file of each provider's format, with invented values, and ways of packing one."""

import io
import zipfile

import openpyxl

PLAIN = """order_no,payment_id,amount,currency,paid_at,type
00123,P1,1234.50,CNY,2026-03-14 10:00:09,payment
A2,4200001234567890123456789012,10.00,USD,2026-03-01 09:30:00,payment
00123,R1,5.25,CNY,2026-03-15 23:59:59,refund
"""

PLAIN_WITH_FEES = """order_no,payment_id,amount,currency,paid_at,type,fee,payout_id
A1,P1,19.99,USD,2026-03-01 10:00:09,payment,0.885,po_1
,,2.00,USD,2026-03-02 09:00:00,fee,,po_1
,,17.10,USD,2026-03-03 06:00:00,payout,,po_1
"""

WECHAT_LEGACY = """交易时间,公众账号ID,商户号,子商户号,设备号,微信订单号,商户订单号,用户标识,交易类型,交易状态,付款银行,货币种类,\
总金额,企业红包金额,微信退款单号,商户退款单号,退款金额,企业红包退款金额,退款类型,退款状态,商品名称,商户数据包,手续费,费率
`2026-03-01 10：00：09,`wx1,`19,`0,`,`4201,`A1,`o1,`JSAPI,`SUCCESS,`CFT,`CNY,`12.5,`0,`0,`0,`0,`0,`,`,`茶, "绿",`,`0,`0.60%
`2026-03-01 11:00:00,`wx1,`19,`0,`,`4201,`A1,`o1,`JSAPI,`REFUND,`CFT,`CNY,`0,`0,`501,`R1,`3,`0,`ORIGINAL,`SUCCESS,`茶,`,`0,`0%
总交易单数,总交易额,总退款金额,总企业红包退款金额,手续费总金额
`2.0,`12.5,`3.0,`0.0,`0"""  # noqa: E501

ALIPAY = """#支付宝业务明细查询
#账号：[20880000000000000156]
#起始日期：[2026年03月01日 00:00:00]   终止日期：[2026年03月02日 00:00:00]
#-----------------------------------------业务明细列表----------------------------------------
支付宝交易号,商户订单号,业务类型,商品名称,创建时间,完成时间,订单金额（元）,商家实收（元）,退款批次号/请求号,备注
2026030122001\t,A1\t,交易\t,茶,2026-03-01 10:00:00,2026-03-01 10:00:09,50.00,45.00,\t,
2026030122001\t,A1\t,退款\t,茶,2026-03-01 10:00:00,2026-03-01 15:20:00,-20.00,-18.00,R1\t,
#-----------------------------------------业务明细列表结束------------------------------------
#交易合计：1笔，商家实收共45.00元，商家优惠共5.00元
#退款合计：1笔，商家实收退款共-18.00元，商家优惠退款共-2.00元
#导出时间：[2026年03月02日 05:40:00]
"""
ALIPAY_SUMMARY = """#支付宝业务汇总查询
门店编号,门店名称,交易订单总笔数,退款订单总笔数,订单金额（元）,商家实收（元）
合计   ,   ,1  ,1  ,30.00   ,27.00
"""
ALIPAY_ACCOUNT = """#支付宝账务明细查询
#起始日期：[2026年03月01日 00:00:00]   终止日期：[2026年03月02日 00:00:00]
#-----------------------------------------账务明细列表----------------------------------------
账务流水号,业务流水号,商户订单号,商品名称,发生时间,对方账号,收入金额（+元）,支出金额（-元）,账户余额（元）,业务类型,备注
L1\t,2026030122001\t,A1\t,茶,2026-03-01 10:00:10,某\t,50.00,0.00,50.00,在线支付,
L2\t,2026030122001\t,A1\t,茶,2026-03-01 10:00:11,支付宝\t,0.00,-0.30,49.70,收费,
L3\t,2026030122001\t,A1\t,茶,2026-03-01 15:20:02,某\t,0.00,-20.00,29.70,交易退款,
L4\t,2026030122002\t,THEIRS\t,纸,2026-03-01 16:00:00,某\t,0.00,-9.00,20.70,在线支付,
#-----------------------------------------账务明细列表结束------------------------------------
#支出合计：3笔，共-29.30元
#收入合计：1笔，共50.00元
"""
ALIPAY_ACCOUNT_SUMMARY = """#支付宝账务汇总查询
类型,收入笔数,收入金额（+元）,支出笔数,支出金额（-元）,总金额（元）
合计,1,50.00,3,-29.30,20.70
"""
WECHAT_FUNDS = """记账时间,微信支付业务单号,资金流水单号,业务名称,业务类型,收支类型,收支金额(元),账户结余(元),\
资金变更提交申请人,备注,业务凭证号
`2026-03-01 10:00:10,`4201,`4201,`交易,`交易,`收入,`12.50,`12.50,`system,`,`A1
`2026-03-01 10:00:10,`4201,`4201,`交易,`扣除交易手续费,`支出,`0.08,`12.42,`system,`,`A1
`2026-03-01 11:00:03,`501,`4201,`退款,`退款,`支出,`2.98,`9.44,`19API,`退款总金额3.00元;含手续费0.02元,`R1
资金流水总笔数,收入笔数,收入金额,支出笔数,支出金额
`3.0,`1.0,`12.50,`2.0,`3.06
"""

STRIPE_PAYMENTS = """id,Created date (UTC),Amount,Amount Refunded,Currency,Captured,Status,PaymentIntent ID,\
Refunded date (UTC),Disputed Amount,Dispute Status,order_id (metadata)
ch_1,2026-03-01 10:00:00,"1,000.00",250.00,usd,true,Paid,pi_1,2026-03-20 08:00:00,,,A1
ch_2,2026-03-01 11:00:00,500,0,jpy,TRUE,Paid,pi_2,,500,lost,A2
ch_3,2026-03-01 12:00:00,7.00,0.00,usd,false,Failed,pi_3,,,,A3
ch_4,2026-03-01 13:00:00,8.00,0.00,usd,false,Paid,pi_4,,,,A4
"""
STRIPE_ITEMIZED = """balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,source_id,charge_id,\
payment_intent_id,customer_facing_amount,customer_facing_currency,payment_metadata[order_no]
txn_1,2026-03-01 10:00:00,usd,10.80,0.50,10.30,charge,ch_1,ch_1,pi_1,10.00,eur,A1
txn_2,2026-03-01 11:00:00,usd,-2.16,0,-2.16,refund,re_1,ch_1,pi_1,-2.00,eur,A1
txn_3,2026-03-01 12:00:00,usd,2.16,0,2.16,refund_failure,re_1,ch_1,pi_1,2.00,eur,A1
txn_4,2026-03-01 13:00:00,usd,-10.80,15,-25.80,dispute,du_1,ch_1,pi_1,-10.00,eur,A1
txn_5,2026-03-01 14:00:00,usd,-0.50,0,-0.50,fee,,,,,,
txn_6,2026-03-01 15:00:00,usd,1.00,0,1.00,windfall,,,,,,
"""
STRIPE_BALANCE = """id,Type,Source,Amount,Fee,Net,Currency,Created (UTC),Available On (UTC),Description,\
Customer Facing Amount,Customer Facing Currency,order_id (metadata)
txn_1,charge,ch_1,10.80,0.50,10.30,usd,2026-03-01 10:00,2026-03-03 00:00,,10.00,eur,A1
txn_2,refund,re_1,-2.16,0.00,-2.16,usd,2026-03-01 11:00,2026-03-03 00:00,REFUND FOR CHARGE,-2.00,eur,A1
txn_3,adjustment,du_1,-8.00,15.00,-23.00,eur,2026-03-01 12:00,2026-03-03 00:00,Chargeback withdrawal for ch_1,,,
txn_4,adjustment,du_1,8.00,0.00,8.00,eur,2026-03-01 13:00,2026-03-03 00:00,Chargeback reversal for ch_1,,,
txn_5,adjustment,,-1.00,0.00,-1.00,usd,2026-03-01 14:00,2026-03-03 00:00,Correction,,,
txn_6,topup,tu_1,500.00,0.00,500.00,usd,2026-03-01 15:00,2026-03-03 00:00,,,,
txn_7,payout,po_1,-38.25,0.00,-38.25,usd,2026-03-01 16:00,2026-03-03 00:00,STRIPE PAYOUT,,,
"""
STRIPE_PAYOUTS = """id,Amount,Created (UTC),Currency,Arrival Date (UTC),Status,Type
po_1,900.00,2026-03-02 00:18,usd,2026-03-03 00:00,paid,bank_account
po_2,400.00,2026-03-20 00:20,usd,2026-03-21 00:00,paid,bank_account
"""

PAYPAL = """Date,Time,TimeZone,Type,Status,Currency,Gross,Fee,Transaction ID,Reference Txn ID,Invoice Number
03/04/2026,07:45:51,PDT,Website Payment,Completed,USD,"1,653.75",-73.07,T1,,A1
03/04/2026,07:45:52,PDT,Payment Release,Completed,USD,"1,580.68",0.00,T2,T1,A1
04/04/2026,08:00:00,PDT,Website Payment,Completed,USD,-9.00,0.00,T3,,THEIRS-1
05/04/2026,08:00:00,PDT,Website Payment,Pending,USD,5.00,0.00,T4,,A2
13/04/2026,20:00:00,PDT,Payment Refund,Completed,USD,-53.75,1.00,T5,T1,A1
"""
PAYPAL_SETTLEMENT = """"RH",2026/04/14 02:00:00 -0700,"A","M1",011
"FH",01
"SH",2026/04/03 00:00:00 -0700,2026/04/13 23:59:59 -0700,"M1",""
"CH","Transaction ID","Invoice ID","PayPal Reference ID","Transaction Event Code","Transaction Completion Date",\
"Transaction Debit or Credit","Gross Transaction Amount","Gross Transaction Currency"
"SB","T1","A1","","T0007",2026/04/03 07:45:53 -0700,"CR",165375,"USD"
"SB","T2","A1","T1","T2102",2026/04/03 07:45:54 -0700,"CR",158068,"USD"
"SB","T3","THEIRS-1","","T0007",2026/04/04 08:00:00 -0700,"DR",900,"USD"
"SB","T5","A1","T1","T1107",2026/04/13 20:00:02 -0700,"DR",5375,"USD"
"SF","USD",323443,6275,100,7307,"CR",0,"CR",309961,4
"SC",4
"RF","USD",323443,6275,100,7307,"CR",0,"CR",309961,4
"RC",4
"FF",4
"""

ADYEN_SETTLEMENT = """Psp Reference,Merchant Reference,Creation Date,TimeZone,Type,Modification Reference,\
Gross Currency,Gross Debit (GC),Gross Credit (GC),Net Currency,Net Debit (NC),Net Credit (NC)
PSP1,A1,2026-03-01 10:00:00,CET,Settled,CAP1,EUR,,52,USD,,55.11
PSP1,A1,2026-03-02 10:00:00,CET,Refunded,REF1,EUR,.11,,USD,.11,
PSP2,A2,2026-03-02 11:00:00,CET,Chargeback,CHB1,USD,1.00,,USD,3.00,
,,2026-03-03 02:00:00,CET,merchantpayout,"TX1 batch 3, Shop",EUR,,,USD,52.00,
"""
ADYEN_ACCOUNTING = """Psp Reference,Merchant Reference,Booking Date,TimeZone,Record Type,Modification Psp Reference,\
Main Currency,Main Amount,Payment Currency,Captured (PC)
PSP1,A1,2026-03-01 12:00:00,CET,Settled,CAP1,USD,10.02,USD,-10.40
PSP1,A1,2026-03-01 10:00:00,CET,Authorised,,USD,10.40,USD,
PSP1,A1,2026-03-01 11:00:00,CET,SentForSettle,CAP1,USD,10.40,USD,10.40
PSP1,A1,2026-03-01 13:00:00,CET,SentForRefund,REF1,USD,4.00,USD,-4.00
PSP1,A1,2026-03-01 14:00:00,CET,Refunded,REF1,USD,4.00,USD,4.00
"""

EVERY_TEXT = (
    *(PLAIN, PLAIN_WITH_FEES, WECHAT_LEGACY, ALIPAY, PAYPAL),
    *(STRIPE_PAYMENTS, STRIPE_ITEMIZED, ADYEN_SETTLEMENT, ADYEN_ACCOUNTING),
    *(ALIPAY_ACCOUNT, WECHAT_FUNDS, STRIPE_BALANCE, STRIPE_PAYOUTS, PAYPAL_SETTLEMENT),
)


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(**sheets):
    """Each sheet is a list of rows, or a mapping of addresses to values."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        if isinstance(content, dict):
            for address, value in content.items():
                sheet[address] = value
        else:
            for row in content:
                sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()
